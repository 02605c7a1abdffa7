# shellcheck shell=bash source=test/hosts/env.sh
# The tests of the collectives, over TCP between two hosts.
source "${top_srcdir:?}/test/hosts/env.sh"

programs=$top_builddir/test/mpi

placed=$(across -- -H h1:1,h2:2 -n 3 hostname | sort | xargs)
[[ $placed == "h1 h2 h2" ]] || fail "the launcher put the ranks on: $placed"

echo "every call, in groups"
across -- -H h1:2,h2:2 -n 4 --map-by node "$programs/test_random"

echo "8 bits, whose results rondel-bench checks"
across -- -H h1:1,h2:2 -n 3 "$top_builddir/bench/rondel-bench" --compression int8 \
    -b 4 -e 4M -f 32 -o all -n 2 -w 0

if [[ -x $top_builddir/test/cuda/random ]]; then
    for path in ipc staged nccl; do
        echo "device tensors on the stand-in driver: $path"
        RONDEL_GPU=$path across -- -H h1:2,h2:2 -n 4 -x STANDIN_GPUS=4 \
            -x "LD_LIBRARY_PATH=$top_builddir/test/cuda/standin/.libs:${LD_LIBRARY_PATH:-}" \
            "$top_builddir/test/cuda/random" with_small_chunks_batches_and_registries
        [[ ${TEST_SLOW:-} == 1 ]] || break
    done
fi

# These sweeps take minutes under a sanitizer, and depend little on the transport.
[[ -z ${SANITIZER:-}${TEST_TRANSPORT:-} || ${TEST_SLOW:-} == 1 ]] || exit 0
echo "unequal hosts"
across -- -H h1:1,h2:2 -n 3 "$programs/test_allreduce"
echo "interleaved ranks"
across -- -H h1:3,h2:2 -n 5 --map-by node "$programs/test_broadcast"
echo "the other collectives"
across -- -H h1:2,h2:1 -n 3 "$programs/test_moves"
across -- -H h1:1,h2:2 -n 3 "$programs/test_reduce"

[[ ${TEST_SLOW:-} == 1 ]] || exit 0
for ranks in 2 3 4 5 6 7; do
    for program in test_{allreduce,broadcast,reduce,moves,groups,join,random}; do
        echo "$program on $ranks ranks"
        across -- -H h1:4,h2:4 -n "$ranks" --map-by node "$programs/$program"
    done
done
