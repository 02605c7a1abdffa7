# shellcheck shell=bash
# Translates the shipped PTX to C, and compares what it computes with the CPU's kernels.
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

command -v python3 >/dev/null || skip "running the PTX, which takes python3"
ptx=$top_srcdir/ops/cuda/kernels/kernels.ptx

# compile: makes a library of the PTX on the standard input.
compile() {
    python3 "$top_srcdir/test/cuda/ptx/translate.py" >"$scratch/kernels.c" &&
        $CC -std=c11 -O1 -fwrapv -ffp-contract=off -shared -fPIC -I"$top_srcdir" \
            -o "$scratch/kernels.so" "$scratch/kernels.c" -lm
}

# refuses SED_SCRIPT TEXT: the translator stops at PTX that is edited so.
refuses() {
    ! sed "$1" "$ptx" | compile 2>"$scratch/err" || fail "'$1' was translated"
    grep -F "does not know $2" "$scratch/err" || fail "$(<"$scratch/err")"
}

refuses 's/add\.rn\.f32/add.rz.f32/' "the opcode add.rz.f32"
refuses 's/%tid\.x/%laneid.x/' "the operand %laneid.x"

compile <"$ptx"
TEST_KERNELS=$scratch/kernels.so "$programs/ptx/compare"
