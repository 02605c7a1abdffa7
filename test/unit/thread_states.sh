# shellcheck shell=bash
# The check of idle threads, in a PID namespace of its own.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

[[ -z ${SANITIZER:-} ]] || skip "sanitizers start threads of their own, or trace them"
in_namespace=(unshare --map-root-user --pid --fork --mount-proc)
"${in_namespace[@]}" sh -c 'echo 400 >/proc/sys/kernel/ns_last_pid' ||
    skip "cannot choose the ids in a PID namespace"
"${in_namespace[@]}" "$top_builddir/test/unit/thread_states"
