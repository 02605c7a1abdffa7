# shellcheck shell=bash
# The watchdog's tests, on UCX.
export TEST_TRANSPORT=ucx
exec bash "${top_srcdir:?}/test/faults/watchdog.sh"
