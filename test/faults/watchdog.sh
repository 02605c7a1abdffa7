# shellcheck shell=bash source=test/support/env.sh
# Each fault ends its job and names the rank, and healthy jobs finish.
source "${top_srcdir:?}/test/support/env.sh"
# shellcheck source=test/faults/stage.sh
source "$top_srcdir/test/faults/stage.sh"

# Four ranks: on a board, on a tree of two hosts, or with MPI for everything.
# shellcheck disable=SC2016 # each rank expands these
play() {
    local setup=:

    [[ $layout != tree ]] || setup='export RONDEL_HOST_ID=host$((rank / 2))'
    [[ $layout != mpi ]] || setup='export RONDEL_SHM=0'
    launch 4 bash -c 'rank=${PMIX_RANK:-$PMI_RANK}; '"$setup; ${also:-:}"'; exec "$@"' \
        - "$scenes" "$@"
}

on_host_of() {
    if [[ $layout == tree ]]; then echo "on host$(($1 / 2))"; else echo "on [^ ]+"; fi
}

# gives_up SETTING REGEX: one rank says so, and a call fails with the same words.
gives_up() {
    says_times 1 1 "^rondel.*error: gave up"
    says "^rondel.*error: gave up \(.*$1\): .*$2" \
        "got \"a peer did not answer in time\": .*gave up .*$2"
}

# record RANK EXPRESSION: of r, that rank's flight record.
record() {
    python3 -c 'import json, sys
r = json.load(open(sys.argv[1], encoding="utf-8"))
assert (r["version"], r["rank"]) == (1, int(sys.argv[2])) and eval(sys.argv[3]), r' \
        "$RONDEL_DUMP_DIR"/job-*-rank-"$1".json "$@" || flunk "rank $1's record"
}

# ---- Ranks that are alive ----

times_out() {
    RONDEL_TIMEOUT_SECONDS=3 ends_badly play "$1" "$2"
    gives_up RONDEL_TIMEOUT_SECONDS "$3"
    says_times 1 3 "^rondel.*warning: .* waited "
}

names_differ() {
    times_out other_name 2 'waited . s for ranks? [0-3]'
    says 'warning: every rank is waiting, and nothing matches' \
        '^    ranks 0-1, 3 are waiting in "fc1"$' '^    rank 2 is waiting in "fc2\?'
    says_times 1 1 'flight records are in'
    record 2 'r["groups"][0]["pending"][0]["name"] == "fc2\n\"\\\ufffd"'
    record 0 'r["groups"][0]["recent"][0]["call"] == "allreduce(sum) of int32[]"'
}

groups_cross() {
    times_out crossed_groups 1 'unnamed call #0'
    says '^    ranks 0, 2 are waiting in unnamed call #0 in the group of ranks 0-2$' \
        '^    ranks 1, 3 are waiting in unnamed call #0$'
}

never_submits() {
    times_out never_submits "$1" \
        "\"a\", \"b\", \"c\", \"d\" have waited up to . s for rank $1 $(on_host_of "$1") \(2 more"
    says "^    rank $1 is waiting for nothing"
}

is_stuck_in_a_callback() {
    RONDEL_SHUTDOWN_SECONDS=2 ends_badly play stuck_in_a_callback 1
    gives_up RONDEL_SHUTDOWN_SECONDS 'the end of the job has waited . s for rank 1 '
    says 'rank 1: a callback'
}

# leaves SCENE VICTIM REGEX
leaves() {
    ends_badly play "$1" "$2"
    says "^rank . got .*$3"
}

deadlocks() {
    if [[ ${SANITIZER:-} == thread ]]; then
        echo "SKIPPED: ThreadSanitizer's own thread sleeps, so a rank may seem late" | tee "$output"
        return
    fi
    ends_badly play deadlock 0
    gives_up RONDEL_STALL_SECONDS 'every rank is blocked, and nothing matches'
}

# MPICH's launcher mixes in the signal with which it ends the others.
keeps_its_status() {
    local status=0

    play "$1" "$2" >>"$output" 2>&1 || status=$?
    [[ $status == 42 || ($status != 0 && $("$MPIRUN" --version) == HYDRA*) ]] ||
        flunk "the status is $status"
    says_times 4 4 '^rank . has saved'
}

has_other_settings() {
    # shellcheck disable=SC2016 # each rank expands this
    also='export RONDEL_STALL_SECONDS=$((rank == 3 ? 7 : 1))' ends_badly play trains 0
    says 'rank 3: RONDEL_STALL_SECONDS is 7 here and 1 on rank 0'
}

# ---- Ranks that are struck ----

is_stopped() {
    local silence

    silence="rank $2 $(on_host_of "$2")( \(.*\))? has been silent for"
    ends_badly play "$1" "$2" STOP
    gives_up RONDEL_STALL_SECONDS "$silence [5-9] s"
    says_times 1 6 "^rondel.*warning: $silence"
    [[ $1 != in_mid_transfer ]] || says 'the transfer of "large" has waited'
}

is_stopped_at_the_end() {
    RONDEL_STALL_SECONDS=60 RONDEL_SHUTDOWN_SECONDS=2 \
        ends_badly play before_shutdown "$1" STOP
    gives_up RONDEL_SHUTDOWN_SECONDS "rank $1 $(on_host_of "$1").* has been silent"
}

# The launcher names the rank, unless it is MPICH's.
is_killed() {
    ends_badly play "$1" "$2" KILL
    if [[ $("$MPIRUN" --version) == HYDRA* ]]; then
        says 'EXIT CODE: 9|signal 9'
    else
        says "process rank $2 with PID"
    fi
}

# ---- Start and exit ----

never_starts() {
    RONDEL_START_SECONDS=4 ends_badly play "$1" 1
    says "gave up \(RONDEL_START_SECONDS\): $2 has waited . s on $(hostname) \(.+\)"
    says_times 1 1 'warning: .* has waited'
}

never_exits() {
    local plight

    plight="MPI_Finalize has waited .*: rank $1 on $(hostname) has not exited"
    RONDEL_TIMEOUT_SECONDS=5 RONDEL_SHUTDOWN_SECONDS=5 ends_badly play never_exits "$1"
    says "warning: $plight" "error: gave up \(RONDEL_TIMEOUT_SECONDS\): $plight"
}

# ---- Healthy jobs ----

is_very_late() {
    finishes play very_late "$1"
    says_times 3 7 "^rondel.*warning: \"second\" has waited . s for rank $1 $(on_host_of "$1")$"
    [[ ! -e $RONDEL_DUMP_DIR ]] || flunk "a healthy job left files"
}

all_dawdle_in_callbacks() {
    finishes play all_stuck_in_callbacks 0
    says 'warning: the end of the job has waited' 'ranks 0-3: a callback'
}

is_late_in_silence() {
    RONDEL_STALL_SECONDS=0 finishes play very_late 0
    says_times 0 0 '^rondel'
}

waits_with_reason() {
    RONDEL_STALL_SECONDS=2 RONDEL_TIMEOUT_SECONDS=2 finishes play patient 1
    says_times 0 0 '^rondel.*(error|silent|waited)'
}

is_suspended() {
    local job pids

    RONDEL_TIMEOUT_SECONDS=4 finishes play trains 0 &
    job=$!
    mapfile -t pids < <(await_ranks)
    kill -STOP "${pids[@]}"
    sleep 7
    kill -CONT "${pids[@]}"
    sleep 2
    touch "$ENOUGH"
    wait "$job"
    says_times 0 0 '^rondel.*error'
}

# The report follows the records, and a job that ends before it makes none.
has_answered() {
    (($(find "$RONDEL_DUMP_DIR" -name '*.json' | wc -l) == 4)) &&
        grep -aq 'on request: ' "$output"
}

is_asked_for_records() {
    local job

    finishes play trains 2 &
    job=$!
    await_ranks >/dev/null
    sleep 0.5 # for steps to count
    mkdir "$RONDEL_DUMP_DIR"
    touch "$RONDEL_DUMP_DIR/request"
    while kill -0 "$job" && ! has_answered; do
        sleep 0.1
    done
    touch "$ENOUGH"
    wait "$job"
    says_times 1 1 'warning: on request: '
    record 2 'r["reason"] == "on request" and r["counters"]["calls"] > 1'
    record 3 'max(r["came_last"], key=lambda late: late["total_ns"])["rank"] == 2'
}

# Longest first. By default the layouts take turns; the slow run has all on each.
all_cases=(
    "is_stopped while_all_compute 1"
    "leaves throws 3 rank.3.aborted:.KeyError"
    "is_suspended"
    "deadlocks"
    "is_very_late 0"
    "never_exits 2"
    "is_stopped between_calls 0"
    "is_stopped in_mid_transfer 0"
    "is_stopped in_mid_transfer 2"
    "is_stopped after_the_world_has_ended 2"
    "waits_with_reason"
    "all_dawdle_in_callbacks"
    "never_starts never_starts_mpi MPI_Init"
    "names_differ"
    "never_submits 0"
    "is_stopped_at_the_end 3"
    "is_asked_for_records"
    "times_out never_makes_the_group 0 making.of.the.group.of.ranks.0-2.*for.rank.0"
    "times_out never_sends 2 the.receive.from.rank.2.with.tag.7.*for.rank.2"
    "leaves exits 1 rank.1.has.exited"
    "keeps_its_status shuts_down_and_fails 1"
    "keeps_its_status all_fail 2"
    "is_killed between_calls 0"
    "is_killed in_mid_transfer 2"
    "has_other_settings"
    "keeps_its_status leader_hears_last 2"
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
        run_case "${words[@]}"
    done
    await_cases
}

if [[ ${TEST_SLOW:-} == 1 ]]; then
    all_cases+=("${slow_cases[@]}")
    for each in board tree mpi; do
        run_all "$each"
    done
else
    run_all board tree
fi
