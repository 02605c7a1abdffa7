# shellcheck shell=bash
# However a process ends, its job ends too, and with the right status.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"
process=$top_builddir/test/api/process
export JOB_SECONDS=120

for shm in 1 0; do
    for name in the_first_rank_returns_early the_last_rank_returns_early \
        no_rank_shuts_down one_rank_aborts_and_all_leave \
        the_application_finalizes_its_own_mpi \
        the_application_finalizes_rondels_mpi a_forked_child_exits_harmlessly; do
        echo "== $name with RONDEL_SHM=$shm"
        launch 3 env RONDEL_SHM=$shm "$process" $name
    done

    status=0
    launch 3 env RONDEL_SHM=$shm "$process" one_rank_exits_with_3 || status=$?
    # MPICH's launcher may report the SIGKILL with which it ends the others.
    [[ $status == 3 || ($status =~ ^(9|11)$ && $("$MPIRUN" --version) == HYDRA*) ]] ||
        fail "exit(3) ended the job with status $status"
done

launch 3 "$process" one_rank_finalizes_rondels_mpi
launch 3 "$process" one_rank_has_its_own_mpi
launch 1 "$process" a_callback_exits_during_the_shutdown
launch 2 "$process" the_engine_stops_before_mpi_finalize_begins
launch 2 "$process" mpi_below_thread_multiple_is_refused

log=$(launch 2 "$process" failures_that_nobody_sees 2>&1) || fail "$log"
[[ $(grep -c 'was dropped: "released .*disagree' <<<"$log") == 4 && $log != *'"seen"'* ]] ||
    fail "not just the failures that nobody saw are logged: $log"

# With no help from the launcher or from its settings.
unset "${!OMPI_@}" "${!PRTE_@}"
timeout "$JOB_SECONDS" "$process" without_a_launcher_there_is_one_rank
