# shellcheck shell=bash source=test/hosts/env.sh
# The link between two hosts goes down during training.
source "${top_srcdir:?}/test/hosts/env.sh"
# shellcheck source=test/faults/cases.sh
source "$top_srcdir/test/faults/cases.sh"

# This runs on h1. The launcher loses h2 as well, so the ranks write to the log
# themselves. Once they have exited, the launcher needs the link to return.
# shellcheck disable=SC2016 # each rank expands this
train_and_cut_the_link() {
    local job pid

    "$MPIRUN" -x RONDEL_STALL_SECONDS -x RONDEL_DUMP_DIR -H h1:2,h2:2 -n 4 \
        bash -c 'exec "$@" >>"$0" 2>&1' "$JOB_LOG" "$scenarios" trains 0 &
    job=$!
    await_log "$job" 4 '^started: '
    ip -n h2 link set eth0 down
    for pid in $(rank_pids); do
        wait_until is_gone "$pid"
    done
    ip -n h2 link set eth0 up
    wait "$job"
}

# shellcheck disable=SC2016 # the inner shell expands this
on_two_hosts() {
    timeout --signal=KILL "$JOB_SECONDS" "${two_hosts:?}" \
        bash -c 'eval "$FUNCTIONS"; "$0"' "$1" </dev/null
}

link_is_cut() {
    FUNCTIONS=$(declare -f) fails on_two_hosts train_and_cut_the_link
    logs 'rondel\[[01]\]: error: gave up .*ranks 2-3 on h2 \(eth0 10.77.0.2\) have been silent' \
        'rondel\[[23]\]: error: gave up .*ranks 0-1 on h1 \(eth0 10.77.0.1\) have been silent' \
        '^rank [01] got .*ranks 2-3 on h2' '^rank [23] got .*ranks 0-1 on h1'
    logs_times 2 '^rondel.*error: gave up'
}

start_case link_is_cut
await_cases
