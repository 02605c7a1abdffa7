# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

use_chosen_driver
if [[ ${TEST_SLOW:-} == 1 ]]; then
    for path in "${paths[@]}"; do
        for ranks in 1 2 3 4 5 6 7 8; do
            on "$path" "$ranks" $((ranks % 2 ? 1 : 8)) collectives
        done
    done
else
    on ipc 3 2 collectives
fi
