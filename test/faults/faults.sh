# shellcheck shell=bash source=test/support/env.sh
# Allocations, sends and shared memory fail under the engine.
source "${top_srcdir:?}/test/support/env.sh"

faults=$top_builddir/test/faults/faults
# A job starts hundreds of engines, and the program limits the time of each.
JOB_SECONDS=1800

launch 3 "$faults" without_a_segment_all_goes_in_messages 2>"$scratch/warning"
[[ $(grep -c 'no shared memory.*rank 1.*ulimit -f' "$scratch/warning") == 1 ]] ||
    fail "no single warning names the cause: $(cat "$scratch/warning")"

launch 4 "$faults" one_host_may_lack_a_segment

# MPI may still write to the buffers of a broken batch, so the engine gives them
# up on purpose. The program counts leaks by itself where there may be none.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0:fast_unwind_on_malloc=1

allocations=(each_allocation_{,of_other_calls_,of_a_record_}may_fail)
sends=(a_failed_send_breaks_the_{group_on_all_ranks,other_calls_too})
frozen=a_frozen_peer_does_not_hang_a_shutdown

# Two simulated hosts use both shared memory and MPI.
# shellcheck disable=SC2016 # each rank expands this
launch 4 bash -c 'RONDEL_HOST_ID=$((${PMIX_RANK:-$PMI_RANK} % 2)) exec "$@"' - \
    "$faults" "${allocations[@]}" "${sends[@]}" $frozen

# Each failed allocation takes an engine of its own, which is slow under a
# sanitizer or on UCX. So those fail them on that one layout, unless the run is slow.
[[ -z ${SANITIZER:-}${TEST_TRANSPORT:-} || ${TEST_SLOW:-} == 1 ]] || allocations=()
launch 3 "$faults" "${allocations[@]}" $frozen
RONDEL_SHM=0 launch 3 "$faults" "${allocations[@]}" "${sends[@]}" $frozen
