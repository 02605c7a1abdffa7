# shellcheck shell=bash
# An installed copy works: the library through pkg-config, and rondel-bench.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

stage=$scratch/stage
exits 0 env -u MAKEFLAGS make -s -C "$top_builddir" install DESTDIR="$stage"

pc=$(find "$stage" -name rondel.pc)
sed -i.unstaged "s|^prefix=|&$stage|" "$pc"
export PKG_CONFIG_PATH=${pc%/*}${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
prefix=$(pkg-config --variable=prefix rondel)
library=$(find "$stage" -name librondel.so)
export LD_LIBRARY_PATH=${library%/*}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

read -ra flags <<<"$(pkg-config --cflags --libs rondel)"
read -ra compiler <<<"$(sed -n 's/^CC = //p' "$top_builddir/Makefile")"
exits 0 "${compiler[@]}" -std=c99 -pedantic -Wall -Wextra -Werror \
    ${SANITIZER:+"-fsanitize=$SANITIZER"} -o "$scratch/allreduce" \
    "$top_srcdir/examples/allreduce.c" "${flags[@]}"
exits 0 launch 2 "$scratch/allreduce"
says_once "$out" "rank 1: 0.5 5 50"

exits 0 singleton "$prefix/bin/rondel-bench" --version
says_once "$out" "rondel-bench $(pkg-config --modversion rondel)"
exits 0 launch 2 "$prefix/bin/rondel-bench" -b 1K -e 1K -n 1 --json
check check_bench.py sizes 1024

exits 0 nm -D --defined-only "$library"
says_once "$out" " T rondel_init_comm"
if grep ' T ' "$out" | grep -Ev ' T (rondel_[a-z]|_init$|_fini$|MPI_Finalize$)'; then
    fail "the library exports internal functions"
fi
