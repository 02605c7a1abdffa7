# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

# expect TEXT [FOLDER]: the refusal, when libcuda.so.1 is looked for there first.
expect() {
    echo "== $1"
    EXPECTED=$1 LD_LIBRARY_PATH=${2:-$scratch}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} \
        launch 2 "$programs/absent"
}

if [[ $(PATH=$PATH:/sbin ldconfig -p) == *libcuda.so.1* ]]; then
    echo "SKIPPED the case of no driver at all: this machine has one"
else
    expect "need the NVIDIA driver: libcuda.so.1: cannot open"
fi

STANDIN_GPUS=0 expect "finds none" "$programs/standin/.libs"

# Any library that lacks the calls will do for a driver that is too old.
mkdir "$scratch/old"
cp "$(ldd "$programs/absent" | awk '/libcunit/ { print $3 }')" \
    "$scratch/old/libcuda.so.1"
expect "too old: libcuda.so.1 has no cu" "$scratch/old"

if [[ -e $CUDA_STUB ]]; then
    mkdir "$scratch/stub"
    ln -s "$CUDA_STUB" "$scratch/stub/libcuda.so.1"
    expect "the CUDA Toolkit's stub" "$scratch/stub"
else
    echo "SKIPPED the case of the toolkit's stub: there is no $CUDA_STUB"
fi
