# shellcheck shell=bash
# The tests of whole programs share these variables and functions.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

export JOB_SECONDS=240
export bench=$top_builddir/bench/rondel-bench
export real_data=${TEST_DATASET:-/usr/share/datasets/fashion-mnist}
train=$top_builddir/examples/train/train
small_data=$scratch/data
out=$scratch/out
err=$scratch/err

# singleton PROGRAM [ARGUMENT...]: run a program as one rank, without mpirun.
singleton() {
    timeout --kill-after=10 "$JOB_SECONDS" "$@" </dev/null
}

# exits STATUS COMMAND...: run the command and check its exit status. Its output
# goes to $out and $err, and also to the log.
exits() {
    local expected=$1 status=0
    shift

    echo "+ $*"
    "$@" >"$out" 2>"$err" || status=$?
    cat "$out" "$err"
    ((status == expected)) || fail "exit status $status, not $expected"
}

# says_once FILE TEXT: check that exactly one line of the file has the text.
says_once() {
    [[ $(grep -cF -- "$2" "$1") == 1 ]] || fail "expected once: $2"
}

# check SCRIPT CHECK [ARGUMENT...]: have one of the Python checkers read $out.
check() {
    python3 "$top_srcdir/test/programs/$1" "${@:2}" <"$out"
}

# write_data good|FLAW: write a few hundred images of noise to $small_data.
write_data() {
    python3 "$top_srcdir/test/programs/write_idx.py" "$small_data" "$1"
}

need_train() {
    [[ -x $train ]] || skip "the training example was not built: it needs zlib"
}
