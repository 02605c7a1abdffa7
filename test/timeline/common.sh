# shellcheck shell=bash
# What the timeline's scripts share. They run in the scratch directory.
# shellcheck source=test/support/env.sh
source "${top_srcdir:?}/test/support/env.sh"
command -v python3 >/dev/null || skip "python3 is needed to read the traces"
cd "$scratch" || exit

# check CHECK RANKS FILE...; -I keeps PYTHONOPTIMIZE from removing the asserts.
check() {
    python3 -I "$top_srcdir/test/timeline/check_trace.py" "$@"
}

# expect_files [FILE...]: the directory holds just these, which are then removed.
expect_files() {
    local found
    found=$(shopt -s nullglob && LC_ALL=C && echo *)
    [[ $found == "$*" ]] || fail "expected the files '$*', found '$found'"
    rm -rf -- "$@"
}
