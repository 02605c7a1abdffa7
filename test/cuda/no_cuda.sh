# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

EXPECTED="built without CUDA" launch 2 "$programs/absent"
skip "the GPU tests, as configure did not find or use nvcc; the refusal is right"
