# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

# The tests of test/mpi on device memory: every collective, groups and joins, on
# one host and on several pretended ones.
use_chosen_driver
for path in "${paths[@]}"; do
    if [[ ${TEST_SLOW:-} != 1 ]]; then
        on "$path" 3 8 random with_small_chunks_batches_and_registries
        on "$path" 3 8 int8 the_bits_on_unequal_hosts
        on "$path" 3 8 adasum groups_and_ranks_that_have_joined a_norm_on_a_gpu
        [[ $path != nccl || -n ${SANITIZER:-} ]] ||
            on "$path" 3 8 adasum the_bits_depend_on_no_setting_or_placement
        continue
    fi
    for ranks in 1 2 3 4 5 6 7 8; do
        TEST_SLOW=0 on "$path" "$ranks" $((ranks % 2 ? 8 : 1)) random
    done
    for program in adasum int8 join moves reduce; do
        on "$path" 2 1 "$program"
        on "$path" 5 8 "$program"
    done
done
