# shellcheck shell=bash
# ThreadSanitizer passes over MPI's copies, and still finds a true race.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"
program=$top_builddir/test/api/sanitizer

launch 2 "$program" a_receive_that_another_thread_filled_is_no_race

[[ ${SANITIZER:-} == thread ]] || exit 0
if launch 2 "$program" a_plain_store_is_one >"$scratch/out" 2>&1; then
    fail "the race went unnoticed"
fi
grep 'data race .* in read_value' "$scratch/out" || fail "$(cat "$scratch/out")"
