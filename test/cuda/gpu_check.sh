# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

# A rehearsal of `./dev gpu-check`, which is also the test of each path on one GPU.
check=("$top_srcdir/scripts/gpu_check.sh" --stand-in --out "$scratch" --tree "$top_builddir"
    --seconds 3000)
report=$scratch/report.txt
# It must not share the jobs of the make that runs this test.
unset MAKEFLAGS

says() {
    grep -q -- "$1" "$report" || fail "the report does not say: $1"
}

[[ ${TEST_SLOW:-} == 1 ]] || check+=(--ranks 2)
PYTHONPATH=$top_srcdir/build/python/site "${check[@]}" --python "${TEST_TORCH_CUDA_PYTHON:-false}"
training="DDP, FSDP2, the optimizer and graphs"
if [[ -n ${TEST_TORCH_CUDA_PYTHON:-} ]]; then
    says "^PASS    torch "
    says "^PASS    $training: ipc and staged paths"
    says "^PASS    $training: nccl path"
    says "FSDP2: .* ms a step; NCCL takes"
else
    says "^SKIP    $training: nccl path: false does not have torch"
fi
says "^REHEARSAL on the stand-in"
for path in "${paths[@]}"; do
    says "^PASS    types, sizes and views: $path path, 2 ranks"
    says "$path path: .* ms"
done
says "^PASS    ordered calls and graphs: nccl path"
says "NCCL alone: "
[[ $(tar -tzf "$scratch/logs.tar.gz") == *driver_semantics.log* ]] || fail "no logs"
says "pack: .* of the copy rate"
says "^SKIP    compute-sanitizer: it needs a GPU"

echo "== It goes on past failures, and past its time"
check+=(--python false)
! MPIRUN=false "${check[@]}" || fail "it passed with no job run"
says "^FAIL    kernel rates"
says "^FAIL    refused calls"
! "${check[@]}" --seconds 0 || fail "it passed in no time"
says "^FAIL    build: out of time"
