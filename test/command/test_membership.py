"""Tests who is in each generation of an elastic job, and when the job ends. No process starts."""

import os
import random
import signal

import pytest
from simulated_job import SimulatedJob

from rondel._command.supervisor.elastic import encoded

KILLED = f"died of signal 9 ({signal.strsignal(9)})"


def running(hosts, size, min_ranks, *more, **rules):
    """Give a job whose first generation has committed once."""
    return SimulatedJob(hosts, size, min_ranks, *more, **rules).commit()


def discovered(hosts, size, min_ranks, max_ranks=99, **rules):
    return running(hosts, size, min_ranks, max_ranks, discovery_script="x", **rules)


def send_sigterm(job, ranks):
    for rank in ranks:
        job.members[rank].messages.append("leaving")
    return job.settle()


# Starting


def test_the_first_generation_waits_for_all_ranks():
    job = SimulatedJob({"a": 2, "b": 2}, 3, 1)
    job.slow_hosts = {"b"}
    assert not job.wait(599).generations
    job.slow_hosts = set()
    assert (job.settle().places, job.lines) == ("a0 a1 b0", [])


def test_discovery_starts_with_all_that_there_is_once_that_is_enough():
    job = SimulatedJob({"a": 2}, 3, 1, 5, discovery_script="x").wait(20)
    assert (job.processes, job.lines) == (
        {},
        ["the job waits, with 2 slots for the 3 ranks that it needs"],
    )
    job.list_hosts({"a": 2, "b": 2, "c": 2})
    assert job.settle().places == "a0 a1 b0 b1 c0"


def test_the_first_generation_has_a_timeout():
    job = SimulatedJob({"a": 1, "b": 1}, 2, 1, timeout_seconds=5)
    job.slow_hosts = {"b"}
    cause = "the job ends, since after 5 s it has only 1 of the 2 ranks that it needs"
    assert job.wait(7).outcome == (1, cause)


def test_a_listed_host_must_be_reached_at_the_start_but_a_discovered_one_may_come_later():
    fixed = SimulatedJob({"a": 1, "b": 1}, 2, 1)
    later = SimulatedJob({"b": 1, "a": 1}, 1, 1, 2, discovery_script="x")
    fixed.unreachable = later.unreachable = {"b"}
    assert fixed.settle().outcome == (1, "cannot start workers on b: ssh has ended")
    assert later.wait(100).places == "a0"
    assert later.lines == ["cannot reach b, which will be tried again: ssh has ended"]
    later.unreachable = set()
    assert later.wait(60).commit().places == "a0 b0"


@pytest.mark.parametrize(
    ("statuses", "status"), [((0, 0), 0), ((3, 0), 3), ((0, 3), 3), ((4, 5), 4)]
)
def test_a_command_that_never_calls_init_runs_once(statuses, status):
    job = SimulatedJob({"a": 2}, 2, 1)
    job.slow_hosts = {"a"}
    for number, each in enumerate(statuses):
        job.settle().processes[number].exit(each)
    assert (job.settle().outcome[0], job.staff.next_number) == (status, 2)


# Losses


def test_survivors_go_on_at_once_and_the_replacement_joins_at_a_commit():
    job = running({"a": 3}, 3, 2).exit([0], -9)
    assert (job.places, job.wait(5).places, job.commit().places) == ("a1 a2", "a1 a2", "a0 a1 a2")
    assert job.lines == [
        f"generation 2 has 2 ranks: rank 0 on a (worker 0) {KILLED}",
        "generation 3 has 3 ranks: rank 0 on a (worker 3) joined",
    ]


def test_too_few_survivors_wait_for_replacements_within_the_timeout():
    job = running({"a": 3}, 3, 3, timeout_seconds=30).exit([1], -9)
    assert job.lines == [
        f"generation 2 has 3 ranks: rank 1 on a (worker 1) {KILLED}; rank 1 on a (worker 3) joined"
    ]
    job.slow_hosts = {"a"}
    status, cause = job.exit([2], 5).wait(33).outcome
    assert status == 5 and "only 2 of the 3 ranks that it needs: rank 2 on a (worker 2) ex" in cause


def test_a_member_that_is_late_is_awaited_without_limit():
    job = running({"a": 3}, 3, 1, timeout_seconds=5)
    job.members[0].is_held = True
    assert job.exit([2], -9).wait(3600).lines == [
        "the next generation waits: rank 0 on a (worker 0) must still come"
    ]
    job.members[0].is_held = False
    assert job.settle().places == "a0 a1 a2"


def test_the_line_has_the_real_cause_though_a_complaint_comes_first():
    job = running({"a": 3}, 3, 1)
    job.members[2].is_held = True
    job.complain(0, 1)
    assert job.wait(2).exit([2], -9).lines == [
        f"generation 2 has 2 ranks: rank 2 on a (worker 2) {KILLED}"
    ]


@pytest.mark.parametrize(
    ("event", "words"), [("on_silent", "fell silent for 10 s"), ("on_hung_up", "but did not exit")]
)
def test_a_member_that_cannot_answer_is_killed(event, words):
    job = running({"a": 2}, 2, 1)
    victim = job.members[1]
    victim.is_held = True
    job.complain(0, 1)
    job.handle(getattr(job.membership, event), job.staff.workers[1])
    assert words in job.wait(11).lines[-1] and not victim.is_alive


def test_a_lost_host_is_replaced_by_a_spare_one():
    job = running({"a": 2, "b": 1, "c": 2}, 3, 1)
    job.lose_host("a")
    assert job.settle().lines == [
        "generation 2 has 1 rank: ranks 0, 1 on a (workers 0, 1) dropped out with the host: "
        "ssh has ended"
    ]
    assert job.wait(5).commit().places == "b0 c0 c1"


def test_a_newcomer_joins_only_above_slots_that_are_taken():
    job = running({"a": 4}, 4, 1)
    job.slow_hosts = {"a"}
    job.exit([1, 2], -9).processes[5].call_init()
    assert (job.processes[5].slot, job.wait(5).commit().places) == (2, "a0 a3")
    job.processes[4].call_init()
    assert job.commit().places == "a0 a1 a2 a3"


@pytest.mark.parametrize("on_disk", [0, 1])
def test_the_job_never_starts_from_scratch(on_disk):
    job = SimulatedJob({"a": 2}, 2, 2)
    job.on_disk = on_disk
    job.commit().exit([0], -9).exit([1], -9)  # The replacement has not got the state yet.
    if on_disk:
        assert (job.outcome, [each.number for each in job.members]) == (None, [2, 3])
    else:
        status, cause = job.outcome
        assert status == 137 and "no worker that has its state is left, and none is on d" in cause


@pytest.mark.parametrize(
    ("hosts", "complaints", "rest"),
    [
        ({"a": 1, "b": 2}, [(0, 1)], "b0 b1"),
        ({"a": 1, "b": 1}, [(0, -1)], "a0"),
        ({"a": 2, "b": 2, "c": 3}, [(0, 4), (4, 2)], "a0 a1 b0 b1"),
        ({"a": 1, "b": 1, "c": 1}, [(0, 2), (1, 0)], "b0 c0"),
    ],
)
def test_after_a_second_cut_the_cheaper_side_is_set_aside(hosts, complaints, rest):
    job = running(hosts, sum(hosts.values()), 1)
    everybody = job.places
    for expected in (everybody, rest):
        for complaint in complaints:
            job.complain(*complaint)
        assert job.wait(1).places == expected
    assert "all ranks are alive, but rank" in job.lines[0]
    assert job.lines[-1].endswith("left because the host is set aside")


def test_ranks_of_one_host_that_never_reach_each_other_end_the_job():
    job = running({"a": 2}, 2, 1)
    for _ in range(6):
        job.complain(0, 1)
        job.settle()
    assert job.outcome[0] == 1 and job.outcome[1].endswith("alive, but rank 1 is lost")


# Leaving


def test_a_worker_leaves_on_sigterm_and_that_is_no_failure():
    job = running({"a": 2}, 2, 1, max_failures=1)
    for _ in range(9):
        assert send_sigterm(job, [1]).places == "a0 a1"
        assert job.commit().places == "a0"
        job.commit(2)
    assert job.lines[0] == "generation 2 has 1 rank: rank 1 on a (worker 1) left on SIGTERM"


@pytest.mark.parametrize("on_disk", [0, 1])
def test_the_last_holder_stays_until_another_host_has_the_state(on_disk):
    job = discovered({"a": 2}, 2, 1, 2)
    job.on_disk = on_disk
    job.commit()
    job.list_hosts({})
    assert job.commit(5).places == "a0"
    assert job.lines[-1] == "rank 0 on a (worker 0) stays until another worker has the state"
    job.list_hosts({"b": 2})
    assert [job.commit().places for _ in range(3)] == ["a0 b0", "a0 b0", "b0 b1"]
    assert job.connected == {"b"}


def test_the_last_holder_may_leave_if_its_replacement_will_find_the_state_on_disk():
    job = running({"a": 1}, 1, 1)
    job.on_disk = 1
    assert send_sigterm(job.commit(), [0]).commit().members[0].number == 1


def test_discovery_takes_the_highest_slots_and_a_host_that_returns_is_the_youngest():
    job = discovered({"a": 2, "b": 2}, 4, 1)
    job.list_hosts({"b": 1})
    assert job.commit().places == "b0"
    assert job.lines == [
        "generation 2 has 1 rank: ranks 0, 1 on a (workers 0, 1) left because the host is no "
        "longer listed; rank 3 on b (worker 3) left because the slot is no longer listed"
    ]
    job.list_hosts({"a": 1, "b": 1})
    assert job.commit().places == "b0 a0"


def test_a_signal_to_the_job_lets_the_workers_reach_their_next_commit():
    job = running({"a": 2}, 2, 1)
    job.handle(job.membership.on_stop, signal.SIGTERM)
    assert not job.wait(20).outcome
    assert (job.commit().outcome, job.staff.next_number) == ((143, ""), 2)


# Failures that repeat


def test_progress_forgives_kills():
    job, choose = running({"a": 3}, 3, 2), random.Random(1).randrange
    for _ in range(300):
        job.exit([choose(3)], -9).commit(5)
    assert (job.outcome, len(job.staff.workers), len(job.generations)) == (None, 3, 601)


@pytest.mark.parametrize(
    ("status", "commits", "shown"), [(-9, 3, 137), (7, 3, 7), (7, 50, 7), (-11, 50, 139)]
)
def test_an_error_does_not_restart_for_ever(status, commits, shown):
    job = running({"a": 2}, 2, 2)
    for _ in range(2):
        job.exit([1], status).commit(commits)
    final, cause = job.exit([1], status).outcome
    assert final == shown and "no host is left after 3 failures in a row: rank 1 on a" in cause


def test_rare_errors_are_forgiven():
    job = running({"a": 2}, 2, 2)
    for _ in range(4):
        job.exit([1], 1).wait(600).commit(4)
    assert not job.outcome


def test_an_error_that_moves_from_host_to_host_ends_the_job():
    job = discovered(dict.fromkeys("abcdefghij", 1), 10, 1, cooldown_seconds=(1, 1))
    for _ in range(6):
        job.exit([0], 7)
    assert job.outcome[0] == 7 and "6 generations in a row have failed" in job.outcome[1]


def test_a_host_that_keeps_failing_is_set_aside_for_longer_each_time():
    job = running({"a": 1, "b": 2}, 3, 1, max_failures=2, cooldown_seconds=(10, 30))
    for seconds in (10, 20, 30):
        assert job.exit([2], 1).commit(5).exit([2], 1).commit(5).places == "a0"
        assert any(
            line.startswith(f"b is set aside for {seconds} s: after 2") for line in job.lines
        )
        assert job.wait(seconds - 1).commit().places == "a0"
        assert job.wait(1).commit().places == "a0 b0 b1"


def test_without_a_cooldown_a_host_never_returns():
    job = running({"a": 1, "b": 1}, 2, 2, max_failures=1)
    status, cause = job.exit([1], 9).outcome
    assert status == 9 and "its hosts have fewer than 2 slots left: rank 1 on b" in cause


def test_replacements_that_cannot_start_leave_the_members_alone():
    job = running({"a": 3}, 3, 2)
    job.slow_hosts = {"a"}
    job.exit([1], -9).commit(4)
    for number in (3, 4):
        job.settle().processes[number].exit(1)
    assert (job.wait(999).commit().places, job.staff.next_number) == ("a0 a2", 5)
    assert job.lines[1] == "before joining, worker 3 on a exited with status 1"
    assert job.lines[-1].startswith("a gets no new workers from now on: after 3 failures in a row")
    assert job.exit([0], -9).outcome[0] == 137


def test_the_reset_limit():
    job = running({"a": 3}, 3, 1, reset_limit=1)
    for process in job.members:
        process.call_init()  # A reset by the script itself does not count.
    assert (len(job.settle().generations), job.lines) == (2, [])
    assert job.exit([0], -9).wait(9).commit().places == "a1 a2"
    status, cause = job.exit([0], -9).outcome
    assert status == 137 and "its --reset-limit of 1: rank 0 on a (worker 1)" in cause


# Finishing


def test_the_rest_of_a_finishing_job_goes_on_below_the_minimum():
    job = running({"a": 4}, 4, 3).exit([3], -9).exit([0], 0)
    assert list(job.processes) == [1, 2]
    job.complain(1, 0)
    assert job.settle().places == "a1 a2"
    assert job.wait(99).exit([0, 1], 0).outcome == (0, "")
    assert job.staff.next_number == 5


@pytest.mark.parametrize("statuses", [(0, 3), (3, 0)])
def test_a_failure_at_the_very_end_gives_the_status(statuses):
    job = running({"a": 2}, 2, 1)
    for process in job.members:
        process.is_held = True
    for rank, status in enumerate(statuses):
        job.exit([rank], status)
    assert job.outcome[0] == 3


def test_a_newcomer_does_not_run_a_finished_job_again():
    job = running({"a": 2}, 2, 2).exit([1], -9).exit([0], 0)
    job.complain(1, 0)
    assert (job.settle().outcome, len(job.generations)) == ((0, ""), 2)


def test_a_line_fits_the_protocol():
    line = encoded("end 1 a\nb " + "é" * 300).encode("latin-1")
    assert len(line) < 400 and line.decode().startswith("end 1 a b é")


# Anything, in any order


def disturb(job, chance):
    living = [each for each in job.processes.values() if each.is_alive]
    inside = [each for each in living if each.generation]
    match chance.randrange(7):
        case 0 | 1 if living:
            chance.choice(living).exit(chance.choice([-9, -9, 1]))
        case 2 if inside:
            chance.choice(inside).messages.append("leaving")
        case 3 if job.connected:
            job.lose_host(chance.choice(sorted(job.connected)))
        case 4:
            job.list_hosts({name: chance.randint(1, 3) for name in chance.sample("abcd", 3)})
        case 5 if inside and (process := chance.choice(inside)) in job.members:
            job.complain(process.rank, chance.randrange(-1, len(job.members)))
        case 6 if inside:
            job.handle(job.membership.on_silent, job.staff.workers[chance.choice(inside).number])


def check_generation(job, earlier, holders):
    members, rules = job.members, job.rules
    assert rules.min_ranks <= len(members) <= max(rules.max_ranks, 2)
    assert job.on_disk or not holders or holders & {each.number for each in members}
    by_host = {each.host: [x for x in members if x.host == each.host] for each in members}
    assert members == [x for on_host in by_host.values() for x in sorted(on_host, key=slot_of)]
    for on_host in by_host.values():
        assert all(x.slot == local for local, x in enumerate(on_host) if x.number not in earlier)
    assert len([x for x in job.lines if x.startswith(f"generation {len(job.generations)} ")]) <= 1


def slot_of(process):
    return process.slot


@pytest.mark.parametrize("seed", range(200 if os.environ.get("TEST_SLOW") == "1" else 15))
def test_random_faults_keep_the_rules_and_never_hang(seed):
    chance = random.Random(seed)
    least = chance.randint(1, 3)
    most = chance.randint(least, 7)
    rules = {"discovery_script": "x", "max_failures": chance.choice([2, 3, 99])}
    job = SimulatedJob({"a": 2, "b": 2}, least, least, most, cooldown_seconds=(1, 4), **rules)
    job.on_disk, earlier, holders, checked = chance.randrange(2), set(), set(), 0
    for _ in range(2000):
        if (roll := chance.random()) < 0.02:
            disturb(job, chance)
        elif roll < 0.1:
            job.handle(job.membership.on_tick, 0.25)
        elif steps := list(job.possible_steps()):
            chance.choice(steps)()
        elif job.members and job.commit_if_possible():
            holders = {each.number for each in job.members}
        if len(job.generations) > checked:
            check_generation(job, earlier, holders)
            earlier, checked = {each.number for each in job.members}, len(job.generations)

    job.list_hosts(dict.fromkeys("abcd", 3))
    for _ in range(20):
        job.wait(2).commit_if_possible()
    if job.outcome:
        assert job.outcome[0] and job.outcome[1].startswith("the job ends, since")
    else:
        assert len(job.settle().members) == most
        assert job.exit(range(most), 0).outcome == (0, "")
