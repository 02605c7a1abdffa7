# shellcheck shell=bash source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

launch 2 "$top_builddir/test/unit/fast_paths"
