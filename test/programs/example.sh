# shellcheck shell=bash
# The smallest example prints the average, with and without mpirun.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

exits 0 singleton "$top_builddir/examples/allreduce"
says_once "$out" "rank 0: 0 0 0"

exits 0 launch 4 "$top_builddir/examples/allreduce"
for rank in 0 1 2 3; do
    says_once "$out" "rank $rank: 1.5 15 150"
done
