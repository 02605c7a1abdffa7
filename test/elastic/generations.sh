# shellcheck shell=bash source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

program=$(realpath "$top_builddir/test/elastic/generations")
cd "$scratch"
ASAN_OPTIONS+=:fast_unwind_on_malloc=1 "$program" "$@"
