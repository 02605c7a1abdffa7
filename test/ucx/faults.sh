# shellcheck shell=bash
# The tests of failed allocations and sends, on UCX.
export TEST_TRANSPORT=ucx
exec bash "${top_srcdir:?}/test/faults/faults.sh"
