# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

use_standin
RONDEL_GPU_BUFFER_BYTES=2M STANDIN_NCCL_SERIAL=1 TEST_HOSTS=aabb on nccl 4 8 nccl
