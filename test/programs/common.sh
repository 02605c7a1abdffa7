# shellcheck shell=bash
# What the tests of whole programs share.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"

export JOB_SECONDS=240
export bench=$top_builddir/bench/rondel-bench
export real_data=${TEST_DATASET:-/usr/share/datasets/fashion-mnist}
train=$top_builddir/examples/train/train
small_data=$scratch/data
out=$scratch/out
err=$scratch/err

# alone PROGRAM [ARGUMENT...]: as launch, but without mpirun.
alone() {
    timeout --kill-after=10 "$JOB_SECONDS" "$@" </dev/null
}

# exits STATUS COMMAND...: run it into $out and $err, which go to the log too.
exits() {
    local expected=$1 status=0
    shift

    echo "+ $*"
    "$@" >"$out" 2>"$err" || status=$?
    cat "$out" "$err"
    ((status == expected)) || fail "exit status $status, not $expected"
}

# says_once FILE TEXT
says_once() {
    [[ $(grep -cF -- "$2" "$1") == 1 ]] || fail "expected once: $2"
}

# check SCRIPT CHECK [ARGUMENT...]: have one of the Python checkers read $out.
check() {
    python3 "$top_srcdir/test/programs/$1" "${@:2}" <"$out"
}

# write_data good|FLAW: a few hundred images of noise, in $small_data.
write_data() {
    python3 "$top_srcdir/test/programs/write_idx.py" "$small_data" "$1"
}

need_train() {
    [[ -x $train ]] || skip "the training example was not built: it needs zlib"
}
