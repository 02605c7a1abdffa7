# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

expect_broken_engines
use_chosen_driver
export RONDEL_GPU_BUFFER_BYTES=64K RONDEL_LOG=error
STANDIN_NCCL_MISMATCH=hang on nccl 3 8 ordered
STANDIN_NCCL_MISMATCH=finish TEST_HOSTS=ab on nccl 2 8 ordered
on ipc 3 2 ordered
[[ ${TEST_SLOW:-} != 1 ]] || on staged 3 2 ordered
