# shellcheck shell=bash source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

[[ ${TEST_SLOW:-} == 1 ]] ||
    skip "it is slow and needs 9 GiB of memory; TEST_SLOW=1 runs it"
export TEST_SECONDS=1800
JOB_SECONDS=1900 launch 2 "$top_builddir/test/mpi/test_huge"
