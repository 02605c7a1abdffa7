# shellcheck shell=bash source=test/support/env.sh
# Ranks that no launcher has started, and that MPI does not connect.
source "${top_srcdir:?}/test/support/env.sh"

"$top_builddir/test/ucx/start"
# The ranks are killed with calls in flight, and the survivors give up buffers.
ASAN_OPTIONS+=:detect_leaks=0:fast_unwind_on_malloc=1 "$top_builddir/test/ucx/lost"
