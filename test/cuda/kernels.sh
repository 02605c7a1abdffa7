# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

use_chosen_driver
for path in "${paths[@]}"; do
    on "$path" 3 8 kernels
done
[[ ${TEST_SLOW:-} == 1 ]] || exit 0
on ipc 1 1 kernels
for path in "${paths[@]}"; do
    TEST_HOSTS=aabb on "$path" 4 8 kernels a_norm_is_that_of_the_results
done
