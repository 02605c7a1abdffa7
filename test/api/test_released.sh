# shellcheck shell=bash
# A program built with the first release's header runs on this library, and on
# one in which every struct that may grow has gained a field.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

launch 2 "$top_builddir/test/api/released/program"
# The second library is built without a sanitizer, so once is enough.
[[ -z ${SANITIZER:-} ]] || exit 0

read -ra cc <<<"${CC:?} -std=c11 -D_GNU_SOURCE -w -fPIC"
read -ra includes <<<"-I$scratch -I$top_srcdir ${ENGINE_CFLAGS?}"
read -ra libraries <<<"${ENGINE_LIBS:?}"
cd "$scratch" || exit
mkdir core
sed -E 's/^\} rondel_(options|tensor|counters|lateness|output);/uint64_t added; &/' \
    "$top_srcdir/core/rondel.h" >core/rondel.h
(($(grep -c 'added;' core/rondel.h) == 5)) || fail "not all structs have grown"

# This library is linked against MPI, so it has no loader of plug-ins.
mapfile -t sources < <(find "$top_srcdir"/{core,timeline,ops,coordinator} \
    -name '*.c' ! -name loader.c ! -name search.c \
    \( ! -path '*/ops/cuda/*' -o -name no_cuda.c \))
"${cc[@]}" "${includes[@]}" -shared "${sources[@]}" "${libraries[@]}" -o libgrown.so
"${cc[@]}" "$top_srcdir/test/api/released/program.c" -L. -lgrown \
    -Wl,-rpath,"$scratch" "${libraries[@]}" -o program
launch 2 ./program
