# shellcheck shell=bash
# For scripts that play the scenes of scenes.c. A case is a function. Cases run
# side by side, as they mostly sleep, each with a folder of its own.
export scenes=${top_builddir:?}/test/faults/scenes
cases=()
most_at_once=8
[[ -z ${SANITIZER:-} ]] || most_at_once=4
export JOB_SECONDS=90 RONDEL_STALL_SECONDS=1
# These jobs end in mid-flight.
export ASAN_OPTIONS=${ASAN_OPTIONS:-}:detect_leaks=0:handle_segv=0
export TSAN_OPTIONS=${TSAN_OPTIONS:-}:report_thread_leaks=0

# judge FOLDER FUNCTION [ARGUMENT...]
judge() {
    title="${*:2} (${layout:-two hosts})" output=$1/output
    export RONDEL_DUMP_DIR=$1/dumps ENOUGH=$1/enough
    export OMPI_MCA_orte_tmpdir_base=$1 PRTE_MCA_prte_tmpdir_base=$1
    "${@:2}"
    says_times 0 0 Sanitizer
    echo "ok: $title"
    [[ ${TEST_VERBOSE:-} != 1 ]] || cat "$output"
}

# run_case FUNCTION [ARGUMENT...]: in the background.
run_case() {
    local folder=${scratch:?}/case${#cases[@]}

    while (($(jobs -pr | wc -l) >= most_at_once)); do sleep 0.1; done
    mkdir "$folder"
    judge "$folder" "$@" &
    cases+=($!)
    sleep 0.3 # starting is what takes the processor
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

flunk() {
    fail "$title: $*"$'\n'"$(cat "$output")"
}

# ends_badly COMMAND...: by itself, well before its time limit.
ends_badly() {
    local begin=$SECONDS

    ! "$@" >>"$output" 2>&1 || flunk "the job succeeded"
    ((SECONDS - begin < JOB_SECONDS - 10)) || flunk "the job did not end"
}

finishes() {
    "$@" >>"$output" 2>&1 || flunk "the job failed"
    [[ $(grep -c '^rank . finished' "$output") == 4 ]] || flunk "not all finished"
}

# says REGEX...
says() {
    local text

    for text; do
        grep -aEq -- "$text" "$output" || flunk "no line has: $text"
    done
}

# says_times LEAST MOST REGEX
says_times() {
    local count

    count=$(grep -aEc -- "$3" "$output") || true
    ((count >= $1 && count <= $2)) || flunk "$count lines have: $3"
}

# The processes of the scene "trains", once all four have started.
await_ranks() {
    local tries pids

    for ((tries = 0; tries < 10 * JOB_SECONDS; tries++)); do
        pids=$(sed -n 's/^ready: //p' "$output" 2>/dev/null) || true
        [[ $(wc -w <<<"$pids") != 4 ]] || break
        sleep 0.1
    done
    echo "$pids"
}
