# shellcheck shell=bash
# The tests of the collectives, groups and the timeline, on UCX. For all suites,
# run TEST_TRANSPORT=ucx ./dev test plain.
export TEST_TRANSPORT=ucx
for suite in mpi/{random,adasum,groups,join,matching} api/test_calls timeline/test_traced; do
    echo "$suite"
    bash "${top_srcdir:?}/test/$suite.sh" || exit
done
