#!/bin/sh
# embed.sh FATBIN: print C source that holds the file. Whole words align it.
set -eu
words=$(od -An -v -tx8 "$1")
echo '#include "ops/cuda/driver/gpu.h"'
echo 'const uint64_t rondel__gpu_image[] = {'
echo "$words" | sed 's/ *\([0-9a-f]\{16\}\)/0x\1,/g'
echo '};'
