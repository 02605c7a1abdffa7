# shellcheck shell=bash
# The tests on two hosts, on UCX.
export TEST_TRANSPORT=ucx
for suite in hosts/{networks,collectives} faults/link_down; do
    echo "$suite"
    bash "${top_srcdir:?}/test/$suite.sh" || exit
done
