# shellcheck shell=bash source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

for ranks in "${rank_counts[@]}"; do
    echo "ranks: $ranks"
    launch "$ranks" "$top_builddir/test/mpi/test_allreduce"
done
