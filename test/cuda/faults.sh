# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

expect_broken_engines
use_standin
launch 3 "$programs/faults"
