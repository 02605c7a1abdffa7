# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

# The CUDA example, and the GPU's time in its trace.
use_chosen_driver
export RONDEL_GPU_BUFFER_BYTES=2M
for path in "${paths[@]}"; do
    RONDEL_GPU=$path RONDEL_TIMELINE=$scratch/trace.json \
        launch 2 "$top_builddir/examples/cuda_allreduce" | tee "$scratch/out"
    [[ $(grep -c "the mean rank is 0.5, " "$scratch/out") == 2 ]] || fail "a wrong mean"
    # On a real machine the ranks may have to share a GPU.
    [[ ${TEST_CUDA_DRIVER:-} == real ]] || grep -q "by the $path path" "$scratch/out"
    python3 "$top_srcdir/test/cuda/check_spans.py" "$scratch/trace.json"
done
