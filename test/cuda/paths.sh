# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

use_standin
export RONDEL_GPU_BUFFER_BYTES=1M
STANDIN_GPUS=3 launch 3 "$programs/paths"

# expect TEXT: the example warns so, once, and takes the next path.
expect() {
    echo "== $1"
    launch 2 "$top_builddir/examples/cuda_allreduce" >"$scratch/out" 2>"$scratch/err"
    cat "$scratch/err"
    [[ $(grep -c 'is 0.5, by the ipc path' "$scratch/out") == 2 ]] || fail "$(<"$scratch/out")"
    [[ $(wc -l <"$scratch/err") == 1 ]] || fail "that is not one line"
    grep -q "cannot take the nccl path.*$1" "$scratch/err" || fail "it does not say: $1"
}

# The machine may have an NCCL, so one that cannot be loaded stands in for none.
export LD_LIBRARY_PATH=$scratch:$LD_LIBRARY_PATH
touch "$scratch/libnccl.so.2"
expect "libnccl.so.2: "
cp "$(ldd "$programs/absent" | awk '/libcunit/ { print $3 }')" "$scratch/libnccl.so.2"
expect "older than 2.14"
