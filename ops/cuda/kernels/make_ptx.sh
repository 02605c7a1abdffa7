#!/bin/sh
# Prints what kernels.ptx must hold. Run it in the top folder, with NVCC set to
# the compiler. `./dev ptx` does that.
#
# nvcc declares its own version of PTX, which only a driver as new as itself can
# compile, and a target no older than it supports. The kernels need neither, so
# both lines are lowered. ptxas refuses any instruction that they do not allow.
set -eu
ptx=$(mktemp)
trap 'rm -f "$ptx"' EXIT

# The numerics depend on the last three flags.
# shellcheck disable=SC2086 # these are lists of words
$NVCC ${NVCCFLAGS:-} -std=c++17 -Werror all-warnings -I. -ptx -arch=compute_75 \
    -o "$ptx" ops/cuda/kernels/kernels.cu --fmad=false --ftz=false --prec-div=true

echo '// Generated from kernels.cu by "./dev ptx". Do not edit it.'
sed -e '/^\/\/ Cuda compilation tools/b' -e '/^[[:space:]]*\/\//d' -e '/^$/d' \
    -e 's/^\.version .*/.version 7.0/' -e 's/^\.target .*/.target sm_50/' "$ptx"
