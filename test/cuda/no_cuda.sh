# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

if [[ -n ${CUDA_REFUSAL:-} && $(PATH=$PATH:/sbin ldconfig -p) == *libcuda.so.1* ]]; then
    skip "the GPU tests, as configure found no CUDA Toolkit to build them with"
fi
EXPECTED=${CUDA_REFUSAL:-built without CUDA} launch 2 "$programs/absent"
skip "the GPU tests, as configure did not find or use nvcc; the refusal is right"
