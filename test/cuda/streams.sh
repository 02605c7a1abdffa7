# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

# The rehearsal of gpu-check has two ranks on one GPU.
use_chosen_driver
export RONDEL_GPU_BUFFER_BYTES=2M
on ipc 1 1 streams
on ipc 3 2 streams
[[ ${TEST_SLOW:-} == 1 ]] || exit 0
for path in "${paths[@]}"; do
    on "$path" 5 8 streams
done
