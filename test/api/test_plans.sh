# shellcheck shell=bash
# Plans, with so few slots that the ranks forget their calls.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

launch 3 env RONDEL_REGISTRY_SLOTS=2 "$top_builddir/test/api/plans"
