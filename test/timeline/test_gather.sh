# shellcheck shell=bash
# Starting and gathering a trace, on four ranks that count as two hosts.
# shellcheck source=test/timeline/common.sh
source "${top_srcdir:?}/test/timeline/common.sh"

expect_broken_engines # The last test loses touch with a rank.
launch 4 "$top_builddir/test/timeline/gather"
check clocks 4 clocks.json
check large 4 large.json
check complete 4 disk0/apart.json
check own_file 4 {kept,silent}.rank{0,1,2,3}.json
expect_files clocks.json disk{0,1,2,3} kept.json kept.rank{0,1,2,3}.json \
    large.json silent.rank{0,1,2,3}.json
