# shellcheck shell=bash source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

launch 3 "$top_builddir/test/api/counters"
