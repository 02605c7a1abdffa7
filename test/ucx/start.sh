# shellcheck shell=bash source=test/support/env.sh
# Ranks that no launcher has started, and that MPI does not connect.
source "${top_srcdir:?}/test/support/env.sh"

"$top_builddir/test/ucx/start"
