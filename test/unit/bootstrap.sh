# shellcheck shell=bash
# The bootstrap's agreements, on six ranks that count as two hosts.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

launch 6 "$top_builddir/test/unit/bootstrap"
