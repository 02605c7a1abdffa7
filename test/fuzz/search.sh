#!/usr/bin/env bash
# test/fuzz/search.sh TARGET [SECONDS]: run a target under libFuzzer, with the
# sanitizers. It needs clang and its runtime, and ./dev build plain.
# The inputs that it has found, and any that fails, stay in build/fuzz/TARGET.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=${1:?control, rendezvous or settings}
folder=build/fuzz/$target

variable() {
    make -s --no-print-directory -C build/plain \
        --eval "show: ; @echo \$($1)" show
}

mkdir -p "$folder/corpus"
make -s -C build/plain -j "$(nproc)" "test/fuzz/$target"
"build/plain/test/fuzz/$target" "$folder/corpus"

# What the targets reach is instrumented; the plain build gives the rest.
sources=("test/fuzz/$target.c" test/support/suite.c
    core/{util,containers}/*.c core/host/interfaces.c core/node/topology.c
    core/launch/{address,tf_config}.c core/rendezvous/wire.c
    coordinator/call/{arguments,item,mismatch,registry,signature}.c
    coordinator/protocol/{decoder,encoder,negotiator,tally}.c)
[[ $target != control ]] || sources+=(test/fuzz/script.c)
read -ra flags <<<"$(variable MPI_CFLAGS) $(variable HWLOC_CFLAGS)"
read -ra libs <<<"$(variable libengine_la_LIBADD) $(variable CUNIT_LIBS)"
clang -std=c11 -D_GNU_SOURCE -I. -g -O1 -fsanitize=fuzzer,address,undefined \
    -fno-sanitize-recover=all "${flags[@]}" "${sources[@]}" \
    build/plain/.libs/libengine.a "${libs[@]}" -lm -ldl -o "$folder/search"
exec setarch -R "$folder/search" -max_total_time="${2:-600}" -timeout=10 \
    -artifact_prefix="$folder/" "$folder/corpus"
