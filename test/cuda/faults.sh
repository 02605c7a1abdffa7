# shellcheck shell=bash
# shellcheck source=test/cuda/env.sh
source "${top_srcdir:?}/test/cuda/env.sh"

# A broken engine keeps its communicators on purpose.
{
    cat "$top_srcdir/test/support/lsan.supp"
    echo leak:MPI_Comm_dup
} >"$scratch/lsan.supp"
LSAN_OPTIONS+=":suppressions='$scratch/lsan.supp'"

use_standin
launch 3 "$programs/faults"
