# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

expect_broken_engines
use_standin
for path in "${paths[@]}"; do
    on "$path" 3 8 stalls
done
