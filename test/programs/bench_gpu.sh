# shellcheck shell=bash
# rondel-bench works on device memory.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

standin=$top_builddir/test/cuda/standin/.libs
[[ -e $standin/libcuda.so.1 ]] || skip "the stand-in was not built, which takes the CUDA Toolkit"
[[ ${TEST_CUDA_DRIVER:-} == real ]] ||
    export LD_LIBRARY_PATH=$standin${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export RONDEL_GPU_BUFFER_BYTES=2M

exits 0 launch 2 "$bench" -g 1 -b 32K -e 2M -f 8 -n 1 -w 1 --json
check check_bench.py sizes 32768 262144 2097152
check check_bench.py fields device=gpu mpi_us=null ratio=null

# At this size, a send is staged in several chunks.
exits 0 launch 2 "$bench" -g 1 --collective all -b 3M -e 3M -n 1 -w 0 --json
check check_bench.py fields device=gpu

exits 0 launch 3 "$bench" --device gpu --model tiny -d half -o avg \
    --out-of-place -n 1 -w 0 --json
check check_bench.py models tiny
