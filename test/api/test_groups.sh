# shellcheck shell=bash
# Groups, joins, messages and allocators. Each program tries every path.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"
programs=$top_builddir/test/api
cd "$scratch" || exit

# A creation that is given up leaves a message with MPI, as a broken engine does.
(
    expect_broken_engines
    launch 4 "$programs/groups"
)
for program in join reconcile p2p p2p_failures allocators; do
    launch 3 "$programs/$program"
done
if [[ ${TEST_SLOW:-} == 1 ]]; then
    launch 2 "$programs/p2p"
    launch 7 "$programs/p2p"
    launch 2 "$programs/allocators"
fi

# Under a sanitizer it would count descriptors only.
[[ -z ${SANITIZER:-} || ${TEST_SLOW:-} == 1 ]] || exit 0
[[ -d /proc/self/fd ]] || skip "descriptors and memory are counted in /proc"
launch 3 "$programs/group_leaks"
