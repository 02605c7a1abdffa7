# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

use_chosen_driver
export RONDEL_GPU_BUFFER_BYTES=2M
on ipc 1 1 streams
for path in "${paths[@]}"; do
    on "$path" 3 1 streams
done
