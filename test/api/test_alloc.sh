# shellcheck shell=bash
# Memory from rondel_alloc(), and peers that stop while they work on it.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

launch 2 "$top_builddir/test/api/alloc"
expect_broken_engines
launch 2 "$top_builddir/test/api/stopped_peers"
