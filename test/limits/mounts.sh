# shellcheck shell=bash
# Starts the script again, in mount and IPC namespaces of its own.
if [[ ${1:-} != inside ]]; then
    for as_root in "" --map-root-user; do
        private=(unshare ${as_root:+"$as_root"} --mount --ipc)
        "${private[@]}" mount -t tmpfs tmpfs /dev/shm 2>/dev/null &&
            exec "${private[@]}" bash "$0" inside
    done
    echo "SKIPPED: a private tmpfs needs unshare, and root or user namespaces"
    exit 77
fi
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

# fill FOLDER: leave no room on its file system.
fill() {
    ! cat /dev/zero >"$1/filler" 2>/dev/null || fail "$1 has no limit"
    (($(stat -f -c %a "$1") == 0)) || fail "$1 is not full"
}
