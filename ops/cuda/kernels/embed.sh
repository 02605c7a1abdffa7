#!/bin/sh
# embed.sh PTX [FATBIN]: print C source that holds the files.
set -eu

# Whole words align the array, and a last word of zero ends a text.
array() {
    words=$(od -An -v -tx8 "$2")
    echo "static const uint64_t $1[] = {"
    echo "$words" | sed 's/ *\([0-9a-f]\{16\}\)/0x\1,/g'
    echo '0};'
}

echo '#include "ops/cuda/driver/gpu.h"'
array ptx "$1"
fatbin=NULL
if [ $# -gt 1 ]; then
    array fatbin "$2"
    fatbin=fatbin
fi
echo "const rondel_gpu_image rondel__gpu_image = {(const char *)ptx, $fatbin};"
