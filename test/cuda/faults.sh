# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

expect_broken_engines
use_standin
cd "$scratch"
export RONDEL_GPU_BUFFER_BYTES=8K RONDEL_LOG=error

{
    TEST_CALLS=nccl on nccl 3 8 faults
    for path in "${paths[@]}"; do
        TEST_CALLS=memory on "$path" 3 8 faults
    done
    for call in cuDeviceGetUuid cuCtxSynchronize cuEventRecord; do
        TEST_CALLS=$call on nccl 3 8 faults
    done
    # Ranks 0 and 1 on one host, and rank 2 on another.
    TEST_CALLS=cu TEST_HOSTS=aab on ipc 3 8 faults
    TEST_CALLS=memory TEST_HOSTS=aab on ipc 3 8 faults
    if [[ ${TEST_SLOW:-} == 1 ]]; then
        for path in "${paths[@]}"; do
            TEST_CALLS=cu on "$path" 3 8 faults
        done
    fi
} | tee output

# The remaining calls only produce the text of an error message.
missed=$("$programs/faults" --list | grep -Fxv -f <(sed -n 's/^injected //p' output) | xargs)
[[ $missed == "cuDriverGetVersion cuGetErrorName ncclGetErrorString ncclGetLastError" ]] ||
    fail "these calls were never failed: $missed"
