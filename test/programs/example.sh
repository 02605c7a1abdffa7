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

# The example that starts and connects its own ranks.
exits 0 singleton "$top_builddir/examples/own_launcher"
for rank in 0 1 2; do
    says_once "$out" "rank $rank: 7"
done

# In an ordinary job, the elastic example has one generation.
exits 0 launch 2 "$top_builddir/examples/elastic" 1000
says_once "$out" "y = 3.000 x + 1.000"
