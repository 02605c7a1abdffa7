# shellcheck shell=bash
# Every GPU test script sources this file.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

programs=$top_builddir/test/cuda

# shellcheck disable=SC2034 # for the scripts that source this
paths=(nccl ipc staged)

# on PATH RANKS GPUS PROGRAM [ARGUMENT...]: a job on that path, with the next
# seed. The GPUs are the stand-in's.
seed=${TEST_SEED:-1}
on() {
    echo "== ${4##*/} on the $1 path: $2 ranks, $3 GPUs, seed $seed"
    RONDEL_GPU=$1 STANDIN_GPUS=$3 STANDIN_SEED=$seed TEST_SEED=$seed \
        launch "$2" "$programs/$4" "${@:5}"
    seed=$((seed + 1))
}

use_standin() {
    export LD_LIBRARY_PATH=$programs/standin/.libs${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
    echo "Driver: the stand-in, on the CPU. This is no test of a GPU."
}

# For tests that any driver must pass.
use_chosen_driver() {
    case ${TEST_CUDA_DRIVER:-standin} in
    standin) use_standin ;;
    real) echo "Driver: this machine's libcuda.so.1." ;;
    *) fail "TEST_CUDA_DRIVER is '$TEST_CUDA_DRIVER', not standin or real" ;;
    esac
}
