# shellcheck shell=bash source=test/support/env.sh
# Each fault ends its job and names the rank, and healthy jobs finish.
source "${top_srcdir:?}/test/support/env.sh"
# shellcheck source=test/faults/cases.sh
source "$top_srcdir/test/faults/cases.sh"

# Run four ranks. The layout is "shm" for one host, "tree" for two simulated
# hosts, or "mpi" for no shared memory.
# shellcheck disable=SC2016 # each rank expands these
run_job() {
    local setup=:

    [[ $layout != tree ]] || setup='export RONDEL_HOST_ID=host$((rank / 2))'
    [[ $layout != mpi ]] || setup='export RONDEL_SHM=0'
    launch 4 bash -c 'rank=${PMIX_RANK:-$PMI_RANK}; '"$setup; ${rank_setup:-:}"'; exec "$@"' \
        - "$scenarios" "$@"
}

on_host_of() {
    if [[ $layout == tree ]]; then echo "on host$(($1 / 2))"; else echo "on [^ ]+"; fi
}

# gives_up SETTING REGEX: one rank logs so, and a call fails with the same words.
gives_up() {
    logs_times 1 "^rondel.*error: gave up"
    logs "^rondel.*error: gave up \(.*$1\): .*$2" \
        "got \"a peer did not answer in time\": .*gave up .*$2"
}

# record RANK EXPRESSION: it must hold for r, which is that rank's flight record.
record() {
    python3 -c 'import json, sys
r = json.load(open(sys.argv[1], encoding="utf-8"))
assert (r["version"], r["rank"]) == (1, int(sys.argv[2])) and eval(sys.argv[3]), r' \
        "$RONDEL_DUMP_DIR"/job-*-rank-"$1".json "$@" || fail_case "rank $1's record"
}

# ---- Ranks that are alive ----

times_out() {
    RONDEL_TIMEOUT_SECONDS=4 fails run_job "$1" "$2"
    gives_up RONDEL_TIMEOUT_SECONDS "$3"
    logs_each_stall 1 "^rondel.*warning: .* waited "
}

names_differ() {
    times_out other_name 2 'waited [0-9]+ s for ranks? [0-3]'
    logs 'warning: every rank is waiting, and nothing matches' \
        '^    ranks 0-1, 3 are waiting in "fc1"$' '^    rank 2 is waiting in "fc2\?'
    logs_times 1 'flight records are in'
    record 2 'r["groups"][0]["pending"][0]["name"] == "fc2\n\"\\\ufffd"'
    record 0 'r["groups"][0]["recent"][0]["call"] == "allreduce(sum) of int32[]"'
}

groups_cross() {
    times_out crossed_groups 1 'unnamed call #0'
    logs '^    ranks 0, 2 are waiting in unnamed call #0 in the group of ranks 0-2$' \
        '^    ranks 1, 3 are waiting in unnamed call #0$'
}

never_submits() {
    times_out never_submits "$1" \
        "\"a\", \"b\", \"c\", \"d\" have waited up to [0-9]+ s for rank $1 $(on_host_of "$1") \(2 more"
    logs "^    rank $1 is waiting for nothing"
}

is_stuck_in_a_callback() {
    RONDEL_SHUTDOWN_SECONDS=2 fails run_job stuck_in_a_callback 1
    gives_up RONDEL_SHUTDOWN_SECONDS 'the end of the job has waited [0-9]+ s for rank 1 '
    logs 'rank 1: a callback'
}

# leaves SCENARIO VICTIM REGEX
leaves() {
    fails run_job "$1" "$2"
    logs "^rank . got .*$3"
}

deadlocks() {
    fails run_job deadlock 0
    gives_up RONDEL_STALL_SECONDS 'every rank is blocked, and nothing matches'
}

# MPICH's launcher mixes in the signal with which it ends the others.
keeps_its_status() {
    local status=0

    run_job "$1" "$2" >>"$JOB_LOG" 2>&1 || status=$?
    [[ $status == 42 || ($status != 0 && $("$MPIRUN" --version) == HYDRA*) ]] ||
        fail_case "the status is $status"
    logs_times 4 '^rank . has saved'
}

has_other_settings() {
    # shellcheck disable=SC2016 # each rank expands this
    rank_setup='export RONDEL_STALL_SECONDS=$((rank == 3 ? 7 : 2))' fails run_job trains 0
    logs 'rank 3: RONDEL_STALL_SECONDS is 7 here and 2 on rank 0'
}

# ---- Ranks that are stopped or killed ----

is_stopped() {
    local silence

    silence="rank $2 $(on_host_of "$2")( \(.*\))? has been silent for"
    fails run_job "$1" "$2" STOP
    gives_up RONDEL_STALL_SECONDS "$silence [1-9][0-9]+ s"
    logs_each_stall 1 "^rondel.*warning: $silence"
    [[ $1 != in_mid_transfer ]] || logs 'the transfer of "large" has waited'
}

is_stopped_at_the_end() {
    RONDEL_STALL_SECONDS=60 RONDEL_SHUTDOWN_SECONDS=2 \
        fails run_job before_shutdown "$1" STOP
    gives_up RONDEL_SHUTDOWN_SECONDS "rank $1 $(on_host_of "$1").* has been silent"
}

# The launcher names the rank, unless it is MPICH's.
is_killed() {
    fails run_job "$1" "$2" KILL
    if [[ $("$MPIRUN" --version) == HYDRA* ]]; then
        logs 'EXIT CODE: 9|signal 9'
    else
        logs "process rank $2 with PID"
    fi
}

# ---- Start and exit ----

never_starts() {
    RONDEL_START_SECONDS=4 fails run_job "$1" 1
    logs "gave up \(RONDEL_START_SECONDS\): $2 has waited [0-9]+ s on $(hostname) \(.+\)"
    logs_times 1 'warning: .* has waited'
}

never_exits() {
    local message

    message="MPI_Finalize has waited .*: rank $1 on $(hostname) has not exited"
    RONDEL_TIMEOUT_SECONDS=5 RONDEL_SHUTDOWN_SECONDS=5 fails run_job never_exits "$1"
    logs "warning: $message" "error: gave up \(RONDEL_TIMEOUT_SECONDS\): $message"
}

# ---- Healthy jobs ----

is_very_late() {
    finishes run_job very_late "$1"
    logs_each_stall 3 "^rondel.*warning: \"second\" has waited [0-9]+ s for rank $1 $(on_host_of "$1")$"
    [[ ! -e $RONDEL_DUMP_DIR ]] || fail_case "a healthy job left files"
}

all_stay_in_callbacks() {
    finishes run_job all_stuck_in_callbacks 0
    logs 'warning: the end of the job has waited' 'ranks 0-3: a callback'
}

is_late_in_silence() {
    RONDEL_STALL_SECONDS=0 finishes run_job late_without_reports 0
    logs_times 0 '^rondel'
}

waits_without_stalling() {
    RONDEL_STALL_SECONDS=3 RONDEL_TIMEOUT_SECONDS=3 \
        finishes run_job long_receive_and_join 1
    logs_times 0 '^rondel.*(error|silent|waited)'
}

stop_training() {
    echo "stop training" >>"$JOB_LOG"
    wait "$1"
}

# The suspension outlasts both limits. No event can end it, since nothing runs.
is_suspended() {
    local job pids steps

    RONDEL_TIMEOUT_SECONDS=8 finishes run_job trains 0 &
    job=$!
    await_log "$job" 4 '^started: '
    mapfile -t pids < <(rank_pids)
    kill -STOP "${pids[@]}"
    sleep $((5 * RONDEL_STALL_SECONDS + 1))
    steps=$(count_lines '^step ')
    kill -CONT "${pids[@]}"
    await_log "$job" $((steps + 20)) '^step '
    stop_training "$job"
    logs_times 0 '^rondel.*error'
}

has_all_records() {
    (($(find "$RONDEL_DUMP_DIR" -name '*.json' | wc -l) == 4))
}

is_asked_for_records() {
    local job

    finishes run_job trains 2 &
    job=$!
    await_log "$job" 30 '^step '
    mkdir "$RONDEL_DUMP_DIR"
    touch "$RONDEL_DUMP_DIR/request"
    await_log "$job" 1 'on request: '
    wait_until has_all_records || fail_case "a record is missing"
    stop_training "$job"
    logs_times 1 'warning: on request: '
    record 2 'r["reason"] == "on request" and r["counters"]["calls"] > 1'
    record 3 'max(r["came_last"], key=lambda late: late["total_ns"])["rank"] == 2'
}

# The longest cases come first. By default they alternate between two layouts.
# The slow run has every case on every layout.
all_cases=(
    "is_stopped while_all_compute 1"
    "leaves aborts 3 rank.3.aborted:.KeyError"
    "is_suspended"
    "deadlocks"
    "is_very_late 0"
    "never_exits 2"
    "is_stopped between_calls 0"
    "is_stopped in_mid_transfer 0"
    "is_stopped in_mid_transfer 2"
    "is_stopped after_the_world_has_ended 2"
    "waits_without_stalling"
    "keeps_its_status shuts_down_and_fails 1"
    "keeps_its_status all_fail 2"
    "keeps_its_status leader_hears_last 2"
    "all_stay_in_callbacks"
    "never_starts never_starts_mpi MPI_Init"
    "names_differ"
    "never_submits 0"
    "is_stopped_at_the_end 3"
    "is_asked_for_records"
    "times_out never_makes_the_group 0 making.of.the.group.of.ranks.0-2.*for.rank.0"
    "times_out never_sends 2 the.receive.from.rank.2.with.tag.7.*for.rank.2"
    "leaves exits 1 rank.1.has.exited"
    "is_killed between_calls 0"
    "is_killed in_mid_transfer 2"
    "has_other_settings"
)
slow_cases=(
    "is_stopped between_calls 3"
    "is_very_late 3"
    "is_late_in_silence"
    "never_starts never_starts_rondel start-up"
    "never_exits 0"
    "groups_cross"
    "never_submits 3"
    "is_stopped_at_the_end 0"
    "is_stuck_in_a_callback"
    "times_out never_receives 0 the.send.to.rank.0.with.tag.7.*for.rank.0"
    "times_out never_stops_the_timeline 1 rondel.timeline.*for.rank.1"
    "leaves exits 0 rank.0.has.exited"
    "is_killed between_calls 3"
    "is_killed in_mid_transfer 0"
)

run_all() {
    local layouts=("$@") index words

    for index in "${!all_cases[@]}"; do
        layout=${layouts[index % $#]}
        read -ra words <<<"${all_cases[index]}"
        start_case "${words[@]}"
    done
    await_cases
}

if [[ ${TEST_SLOW:-} == 1 ]]; then
    all_cases+=("${slow_cases[@]}")
    for each in shm tree mpi; do
        run_all "$each"
    done
else
    run_all shm tree
fi
