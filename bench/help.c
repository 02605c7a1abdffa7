#include "help.h"

#include <stdio.h>

static const char help[] =
    "Usage: mpirun -n RANKS rondel-bench [OPTION...]\n"
    "Time Rondel's collectives beside MPI's, and check their results.\n"
    "\n"
    "Sizes are of the whole array, in bytes or with K, M or G (of 1024):\n"
    "  -b, --minbytes SIZE     first size (8)\n"
    "  -e, --maxbytes SIZE     last size (128M)\n"
    "  -f, --stepfactor N      multiply the size by N at each step (2)\n"
    "  -i, --stepbytes SIZE    or add SIZE at each step\n"
    "      --model NAME        instead of sizes, a whole set of gradients:\n"
    "                          resnet50, bert-base, tiny or all\n"
    "\n"
    "The call:\n"
    "      --collective NAME   allreduce (default), reduce, reduce_scatter,\n"
    "                          broadcast, allgather, gather, scatter,\n"
    "                          alltoall, allgatherv, gatherv, alltoallv,\n"
    "                          sendrecv, pingpong, barrier or all\n"
    "  -r, --root RANK         the root, or who starts a ping-pong (0)\n"
    "  -d, --datatype TYPE     float32 (default), float64, float16, bfloat16,\n"
    "                          int8 to int64, uint8 to uint64, or all\n"
    "  -o, --op OP             sum (default), average, min, max, product, all\n"
    "      --device DEVICE     where the tensors are: cpu (default) or gpu\n"
    "  -g, --ngpus 1           the same as --device gpu\n"
    "      --compression TYPE  send float32 as float16 or bfloat16 (none)\n"
    "      --out-of-place      keep input and output apart\n"
    "      --spaced            leave gaps between the tensors in memory\n"
    "\n"
    "The run:\n"
    "  -n, --iters N           timed samples (301, down to 11 when large)\n"
    "  -w, --warmup_iters N    untimed samples before those (a tenth, plus 1)\n"
    "  -c, --check N           0 skips the check of results (1)\n"
    "      --pause MS          idle so long before each sample, of one call\n"
    "      --memory            instead of time, the engine's peak memory\n"
    "      --cpu-use[=MS]      instead of time, CPU use while idle and while\n"
    "                          blocked on a late rank, over MS ms (3000)\n"
    "      --tracing FILE      the time that recording a timeline there adds\n"
    "      --new-names[=K]     instead of time, memory over K thousand calls\n"
    "                          whose names never repeat (10000)\n"
    "      --json              print one JSON object per line\n"
    "  -h, --help\n"
    "      --version\n"
    "\n"
    "Exit status: 1 for a wrong element or a failure, 2 for bad options.\n";

void help_print(void)
{
    fputs(help, stdout);
}
