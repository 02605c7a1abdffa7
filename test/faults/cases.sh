# shellcheck shell=bash
# Runs the jobs of scenarios.c and checks their output. A case is a function.
# Cases mostly wait for Rondel's time limits, so they run side by side, each
# with a folder and a log of its own.
export scenarios=${top_builddir:?}/test/faults/scenarios
cases=()
# A rank must reply to the watchdog within half of this stall limit.
export RONDEL_STALL_SECONDS=2 JOB_SECONDS=180
# These jobs exit with calls in flight. Without the leak check, the slow
# unwinder is not needed either.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0:fast_unwind_on_malloc=1:handle_segv=0
export TSAN_OPTIONS=${TSAN_OPTIONS:-}:report_thread_leaks=0

# run_case FOLDER FUNCTION [ARGUMENT...]
run_case() {
    title="${*:2} (${layout:-two hosts})" began=$SECONDS
    export RONDEL_DUMP_DIR=$1/dumps
    export OMPI_MCA_orte_tmpdir_base=$1 PRTE_MCA_prte_tmpdir_base=$1
    "${@:2}"
    logs_times 0 Sanitizer
    echo "ok: $title"
    [[ ${TEST_VERBOSE:-} != 1 ]] || cat "$JOB_LOG"
}

# start_case FUNCTION [ARGUMENT...]: run it in the background. Start-up is what
# uses the processor, so only one job starts at a time.
start_case() {
    local folder=${scratch:?}/case${#cases[@]}

    mkdir "$folder"
    export JOB_LOG=$folder/log
    touch "$JOB_LOG"
    run_case "$folder" "$@" &
    cases+=($!)
    await_log $! 4 '^started: '
}

await_cases() {
    local pid failures=0

    for pid in "${cases[@]}"; do
        wait "$pid" || failures=$((failures + 1))
    done
    cases=()
    rm -rf "$scratch"/case*
    ((failures == 0)) || fail "$failures cases"
}

fail_case() {
    fail "${title:-$JOB_LOG}: $*"$'\n'"$(cat "$JOB_LOG")"
}

# fails COMMAND...: it must end by itself, and not at the hang limit.
fails() {
    ! "$@" >>"$JOB_LOG" 2>&1 || fail_case "the job succeeded"
    ((SECONDS - began < JOB_SECONDS)) || fail_case "the job did not end"
}

finishes() {
    "$@" >>"$JOB_LOG" 2>&1 || fail_case "the job failed"
    logs_times 4 '^rank . finished'
}

count_lines() {
    grep -aEc -- "$1" "$JOB_LOG" || true
}

# logs REGEX...
logs() {
    local text

    for text; do
        grep -aEq -- "$text" "$JOB_LOG" || fail_case "no line has: $text"
    done
}

# logs_times COUNT REGEX
logs_times() {
    (($(count_lines "$2") == $1)) || fail_case "not $1 lines have: $2"
}

# logs_each_stall LEAST REGEX: at most one report in each stall period.
logs_each_stall() {
    local count most=$(((SECONDS - began + 1) / RONDEL_STALL_SECONDS))

    count=$(count_lines "$2")
    ((count >= $1 && count <= most)) || fail_case "$count lines have: $2"
}

is_gone() {
    ! kill -0 "$1" 2>/dev/null
}

has_logged_or_gone() {
    (($(count_lines "$3") >= $2)) || is_gone "$1"
}

# await_log PID COUNT REGEX: wait for so many lines, or for that process to end.
await_log() {
    wait_until has_logged_or_gone "$@" || fail_case "fewer than $2 lines have: $3"
}

rank_pids() {
    sed -n 's/^started: //p' "$JOB_LOG"
}
