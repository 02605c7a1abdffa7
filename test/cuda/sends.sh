# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

expect_broken_engines
use_standin
# Ranks 0 and 1 on one host, and rank 2 on another.
STANDIN_NCCL_SERIAL=1 TEST_HOSTS=aab on nccl 3 3 sends
