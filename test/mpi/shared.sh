# shellcheck shell=bash source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

[[ -n ${SANITIZER:-} ]] || launch 2 "$top_builddir/test/mpi/test_shared"
launch 3 "$top_builddir/test/mpi/test_shared"
[[ ${TEST_SLOW:-} != 1 ]] || launch 5 "$top_builddir/test/mpi/test_shared"
