"""Tests the options of elastic jobs, and how the discovery script's output is read."""

import pytest

from rondel._command.cli import CommandError
from rondel._command.hosts import Host
from rondel._command.job import Elasticity
from rondel._command.supervisor.elastic import discovery


@pytest.fixture(autouse=True)
def in_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def discover(command, slots_per_host=1):
    return discovery.Script(Elasticity(1, 1, command, slots_per_host)).run()


@pytest.mark.parametrize(
    ("arguments", "slots"),
    [
        ("-n 3 --min-np 2", "localhost 0 1 2"),
        ("-n 3 --min-num-proc 2 -H a:2,b:2,c:2", "a 0 1 b 0"),
        ("-n 3 --min-np 2 --max-num-proc 5 -H a:2,b:2,c:2", "a 0 1 b 0 1 c 0"),
        ("--min-np 2 --max-np 3 -H a:2,b:2", "a 0 1 b 0"),
        ("--min-np 2 -H a,b:1 --slots-per-host 2", "a 0 1 b 0"),
        ("-n 4 --min-np 2 -H a,b", "a 0 1 b 0 1"),
        ("-n 1 --host-discovery-script 'echo a:2; echo b'", "a 0 1 b 0"),
    ],
)
def test_the_first_workers(dry_run, arguments, slots):
    lines = dry_run(f"{arguments} train").splitlines()
    names = (x.split()[1].rstrip(",") if x[0] == "#" else x[len("LOCAL_RANK=")] for x in lines)
    assert " ".join(names) == slots


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--min-np 2", "say how many ranks to start, with -n or -H"),
        ("-n 2 --min-np 3", "--min-np is 3, but the job starts with only 2"),
        ("-n 3 --min-np 2 --max-np 2", "--max-np is 2, but the job starts with 3"),
        ("-n 3 --min-np 2 -H a:2", "3 ranks do not fit"),
        ("-n 2 --max-np 3", "--max-np is for an elastic job: add --min-np"),
        ("-n 2 --reset-limit 0", "--reset-limit is for an elastic job"),
        ("-n 2 --min-np 1 --blacklist-cooldown-range 9 1", "the smaller number first"),
        ("-n 2 --min-np 1 --mpi-args=-v", "--mpi-args cannot be used in an elastic job"),
        ("-n 2 --min-np 1 --take-over", "--take-over cannot be used"),
        ("--nproc-per-node 2 --min-np 1", "--nproc-per-node cannot be used"),
        ("-n 2 --min-np 1 -x RONDEL_TRANSPORT=mpi", "RONDEL_TRANSPORT=mpi cannot be used"),
        ("-n 2 --min-np 1 -x RONDEL_SILENCE_SECONDS=0.5", "RONDEL_SILENCE_SECONDS: '0.5' is not"),
        ("--host-discovery-script true", "with -n or --min-np"),
        ("-n 1 --host-discovery-script ''", "is empty"),
        ("-n 1 --host-discovery-script true -H a", "leave out -H and --hostfile"),
        ("-n 1 --host-discovery-script ./absent", "script exited with status 127: "),
        ("-n 1 --host-discovery-script 'echo; echo a:x'", "line 2 of the discovery script's out"),
        ("-n 1 --host-discovery-script 'echo -oProxyCommand=x'", "is not a host name"),
    ],
)
def test_mistakes(dry_run, arguments, cause):
    assert cause in dry_run(f"{arguments} train")


@pytest.mark.parametrize(
    "text",
    [
        "a:2\nb:4\n",
        "\ufeff# ours\r\n\r\n a:2 \r\n\tb # the large one\r\n",
        "a:2\nb\na:2\nA:1\nb:4\nc:0",
        "a slots=2\rb 4\r",
        "a:2,b",
        "a:2 b",
    ],
)
def test_a_list_as_people_write_it(tmp_path, text):
    (tmp_path / "hosts").write_bytes(text.encode())
    assert discover("cat hosts", slots_per_host=4) == [Host("a", 2), Host("b", 4)]


def test_a_script_is_a_file_before_it_is_a_command(tmp_path):
    script = tmp_path / "a; b"
    script.write_text("echo c\n")
    with pytest.raises(CommandError, match=r"status 126: .*Permission denied"):
        discover(script.name)
    script.chmod(0o755)
    assert discover(script.name) == [Host("c")]


def test_a_script_that_hangs(monkeypatch):
    monkeypatch.setattr(discovery, "LIMIT_SECONDS", 0)
    with pytest.raises(CommandError, match="has not ended in 0 s"):
        discover("sleep infinity")


def test_a_failure_warns_once_and_one_empty_list_is_not_believed(monkeypatch):
    monkeypatch.setattr(discovery, "PERIOD_SECONDS", 0)
    script, heard = discovery.Script(Elasticity(1, 1, "x")), []
    results = [["a"], None, None, [], ["b"], [], [], None]

    def run():
        if not results:
            script.stop()
        elif (result := results.pop(0)) is not None:
            return result
        raise CommandError("it failed")

    monkeypatch.setattr(script, "run", run)
    script.repeat(heard.append, heard.append)
    warning = "the last list of hosts stays, since it failed"
    assert heard == [["a"], warning, ["b"], [], warning]
