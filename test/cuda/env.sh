# shellcheck shell=bash
# What the GPU test scripts start with.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

programs=$top_builddir/test/cuda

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
