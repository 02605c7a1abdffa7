# shellcheck shell=bash source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

for ranks in 1 2 3 4 7; do
    echo "ranks: $ranks"
    launch "$ranks" "$top_builddir/test/mpi/test_matching"
done
