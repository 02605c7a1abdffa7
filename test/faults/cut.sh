# shellcheck shell=bash source=test/hosts/env.sh
# The link between two hosts goes dead in mid-training.
source "${top_srcdir:?}/test/hosts/env.sh"
# shellcheck source=test/faults/stage.sh
source "$top_srcdir/test/faults/stage.sh"

# Runs on h1. The launcher loses h2 as well: the ranks write to the file
# themselves, and once they have all exited, it needs the link back to return.
# shellcheck disable=SC2016 # each rank expands this
cut_in_mid_job() {
    local job pid pids

    "$MPIRUN" -x RONDEL_STALL_SECONDS -x RONDEL_DUMP_DIR -H h1:2,h2:2 -n 4 \
        bash -c 'exec "$@" >>"$0" 2>&1' "$output" "$scenes" trains 0 &
    job=$!
    mapfile -t pids < <(await_ranks)
    ip -n h2 link set eth0 down
    for pid in "${pids[@]}"; do
        while kill -0 "$pid" 2>/dev/null; do sleep 0.1; done
    done
    ip -n h2 link set eth0 up
    wait "$job"
}

cut_off() {
    export -f cut_in_mid_job await_ranks
    export output
    timeout --signal=KILL "$JOB_SECONDS" "${two_hosts:?}" bash -c cut_in_mid_job </dev/null
}

link_is_cut() {
    ends_badly cut_off
    says 'rondel\[[01]\]: error: gave up .*ranks 2-3 on h2 \(eth0 10.77.0.2\) have been silent' \
        'rondel\[[23]\]: error: gave up .*ranks 0-1 on h1 \(eth0 10.77.0.1\) have been silent' \
        '^rank [01] got .*ranks 2-3 on h2' '^rank [23] got .*ranks 0-1 on h1'
    says_times 2 2 '^rondel.*error: gave up'
}

run_case link_is_cut
await_cases
