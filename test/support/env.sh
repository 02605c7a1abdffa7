# shellcheck shell=bash
# What every test script starts with. `make check` sets the variables below.
set -euo pipefail
: "${MPIRUN:?}" "${top_srcdir:?}" "${top_builddir:?}"

# The developer's own settings must not change what the tests see.
unset "${!RONDEL_@}" PYTHONUNBUFFERED
# With "ucx", MPI only starts the ranks, and serves the tests' own messages.
[[ -z ${TEST_TRANSPORT:-} ]] || export RONDEL_TRANSPORT=$TEST_TRANSPORT

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
# Stay on this host, and skip the slow search for fabrics.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=^openib,ofi,uct,usnic,tcp
export OMPI_MCA_oob_tcp_if_include=lo

# MPI has no frame pointers, so only the slow unwinder reaches the functions
# that lsan.supp names. Status 99 tells a finding from an expected failure.
export ASAN_OPTIONS=exitcode=99:fast_unwind_on_malloc=0:allocator_may_return_null=1
export LSAN_OPTIONS="print_suppressions=0:suppressions='$top_srcdir/test/support/lsan.supp'"
export UBSAN_OPTIONS=exitcode=99:print_stacktrace=1
export TSAN_OPTIONS="exitcode=99:allocator_may_return_null=1:atexit_sleep_ms=0"
TSAN_OPTIONS+=":suppressions='$top_srcdir/test/support/tsan.supp'"

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# Jobs that run side by side would race to make and remove one session folder.
export OMPI_MCA_orte_tmpdir_base=$scratch PRTE_MCA_prte_tmpdir_base=$scratch
export RONDEL_DUMP_DIR=$scratch/.dumps

# A broken engine keeps its communicators and the buffers that MPI may yet use.
expect_broken_engines() {
    {
        cat "$top_srcdir/test/support/lsan.supp"
        printf 'leak:%s\n' MPI_Comm_dup MPI_Comm_split open_task \
            rondel__tree_channel_open rondel__send_queue_reserve opal_progress
    } >"$scratch/.lsan.supp"
    LSAN_OPTIONS+=":suppressions='$scratch/.lsan.supp'"
}

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

skip() {
    echo "SKIPPED: $*"
    exit 77
}

# wait_until COMMAND...: repeat it until it succeeds, or fail at the hang limit.
wait_until() {
    local deadline=$((SECONDS + ${JOB_SECONDS:-600}))

    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.1
    done
}

# launch RANKS PROGRAM [ARGUMENT...]: run a job, and end it if it hangs.
launch() {
    local ranks=$1
    shift
    timeout --kill-after=10 "${JOB_SECONDS:-600}" "$MPIRUN" -n "$ranks" "$@" \
        </dev/null
}

# sweep PROGRAM RANKS...: a job of each size. A sanitizer gets just one size,
# and so does MPICH, whose ranks spin when they outnumber the cores. The slow
# run gets all from 1 to 7.
sweep() {
    local program=$1 ranks
    shift

    [[ -z ${SANITIZER:-} && $("$MPIRUN" --version) != HYDRA* ]] || set -- 3
    [[ ${TEST_SLOW:-} != 1 ]] || set -- 1 2 3 4 5 6 7
    for ranks; do
        echo "ranks: $ranks"
        launch "$ranks" "$program"
    done
}
