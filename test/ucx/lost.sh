# shellcheck shell=bash source=test/support/env.sh
# Ranks without MPI are killed with calls in flight, so the survivors give up buffers.
source "${top_srcdir:?}/test/support/env.sh"

ASAN_OPTIONS+=:detect_leaks=0:fast_unwind_on_malloc=1 "$top_builddir/test/ucx/lost"
