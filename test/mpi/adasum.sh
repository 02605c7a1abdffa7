# shellcheck shell=bash source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

sweep "$top_builddir/test/mpi/test_adasum" 1 6
