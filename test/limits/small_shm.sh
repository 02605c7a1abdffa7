# shellcheck shell=bash
# Eight ranks with little or no room in /dev/shm, and what a killed job leaves.
# shellcheck source=test/limits/mounts.sh
source "${top_srcdir:?}/test/limits/mounts.sh"
[[ $("$MPIRUN" --version 2>&1) == *"Open"* ]] && open_mpi=true || open_mpi=false
program=$top_builddir/test/limits/allreduce
export TMPDIR=$scratch

leftovers() {
    find /dev/shm "$scratch" -mindepth 1 ! -name filler
    ipcs | grep ^0x || true
}

# mpirun does not wait for the ranks that it has killed. Until the last has let
# go of its memory, /dev/shm is busy and its segments are listed.
is_clean() {
    [[ -z $(leftovers) ]] && umount /dev/shm 2>/dev/null
}

# job ROOM MIB [kill]: ROOM is the size of /dev/shm, or "full".
job() {
    local output status=0 killed=${3:+1}

    echo "== $* ${RONDEL_SHM:+RONDEL_SHM=$RONDEL_SHM}"
    mount -t tmpfs -o "size=${1/full/64m}" tmpfs /dev/shm
    [[ $1 != full ]] || fill /dev/shm
    output=$(launch 8 "$program" "${@:2}" 2>&1) || status=$?
    [[ $output == *"the sums are right"* ]] || fail "$output"
    (((status != 0) == ${killed:-0})) || fail "status $status: $output"
    [[ ${3:-} || $output != *arning* ]] || fail "$output"
    wait_until is_clean || fail "left behind: $(leftovers) $(umount /dev/shm 2>&1)"
}

job 64m 256
# MPICH keeps its own segments in /dev/shm, and has no setting to move them.
$open_mpi || exit 0
job 1m 256
job full 256 kill
if [[ ${TEST_SLOW:-} == 1 ]]; then
    job full 256
    job 64m 256 kill
    job 1g 256 kill
    RONDEL_SHM=0 job 1m 256
    RONDEL_SHM=0 job full 256 kill
    RONDEL_PORTABLE=1 job 64m 256 kill
fi
