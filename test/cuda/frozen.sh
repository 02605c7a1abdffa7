# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

expect_broken_engines
use_standin
export RONDEL_GPU_BUFFER_BYTES=64K RONDEL_STALL_SECONDS=1 RONDEL_SHUTDOWN_SECONDS=2
on nccl 3 8 frozen
[[ ${TEST_SLOW:-} != 1 ]] || on ipc 3 8 frozen
