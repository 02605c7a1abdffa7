# shellcheck shell=bash
# The shipped PTX must be what the kernels' source compiles to.
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

cd "$top_srcdir"
shipped=ops/cuda/kernels/kernels.ptx
version=$(sed -n 's|^// \(Cuda compilation tools.*\)|\1|p' $shipped)
[[ -n $version ]] || fail "$shipped does not say which nvcc wrote it"
[[ $($NVCC --version) == *"$version"* ]] ||
    skip "the comparison of the PTX with its source, which takes $version"

sh ops/cuda/kernels/make_ptx.sh >"$scratch/kernels.ptx"
cmp $shipped "$scratch/kernels.ptx" || fail "$shipped is out of date: run ./dev ptx"
