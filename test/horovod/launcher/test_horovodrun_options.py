"""Tests what horovodrun would start."""

import shlex
from pathlib import Path

import pytest
from horovod_jobs import CONFIGURATION

from horovod.runner import launch
from horovod.runner._job import prepare
from horovod.runner._options import parse
from rondel._command import mpi
from rondel._command.default_hosts import SCHEDULER_VARIABLES
from rondel._command.hosts import Host
from rondel._command.job import Elasticity


@pytest.fixture
def job_of(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for name in SCHEDULER_VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def job_of(arguments, family=mpi.OPEN_MPI, version="4.1"):
        found = family and mpi.Mpi(family, version, Path("/x/mpirun"))
        monkeypatch.setattr(mpi, "launcher", lambda _=None: found)
        return prepare(parse(shlex.split(arguments)))[0]

    return job_of


@pytest.fixture
def error_of(job_of, monkeypatch, capsys):
    def error_of(arguments):
        monkeypatch.setattr(launch, "supervise", lambda job, _: pytest.fail(f"it starts {job}"))
        assert launch.run_commandline(shlex.split(arguments)) == 2
        return capsys.readouterr().err

    return error_of


def test_hosts(job_of, tmp_path, monkeypatch):
    (tmp_path / "hosts").write_text("# ours\r\na slots=2\r\n\r\nb slots=2\r\n")
    assert job_of("-np 3 -hostfile hosts train").hosts == [Host("a", 2), Host("b", 1)]
    assert job_of("-H a:2,b:2 train").ranks == 4
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert job_of("-np 2 train").hosts == [Host("localhost", 2)]
    monkeypatch.setenv("LSB_JOBID", "7")
    assert job_of("-np 2 train").hosts == []


def test_the_commands_own_options_stay_its_own(job_of):
    command = "python -c x --log y --no -p 3 -h --autotune -np 9"
    job = job_of(f"-np 2 {command}")
    assert (job.ranks, job.command, job.variables) == (2, command.split(), {})
    assert job_of("-np 1 --timeline-file t train").variables == {"HOROVOD_TIMELINE": "t"}


def test_flags_override_the_configuration(job_of):
    variables = job_of(
        f"-np 1 --config-file {CONFIGURATION} --stall-check --no-autotune x"
    ).variables
    assert variables["HOROVOD_STALL_CHECK_DISABLE"] == variables["HOROVOD_AUTOTUNE"] == "0"
    assert variables["HOROVOD_FUSION_THRESHOLD"] == str(32 << 20)
    assert variables["HOROVOD_STALL_CHECK_TIME_SECONDS"] == "120"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_configuration_from_windows(job_of, tmp_path, encoding):
    text = "timeline:\r\n  filename: zeit/läuft.json # hier\r\nparams:\r\n"
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    assert job_of("-np 1 --config-file c.yaml x").variables == {
        "HOROVOD_TIMELINE": "zeit/läuft.json"
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("params: [", "c.yaml is not valid YAML"),
        ("- params", "must hold sections"),
        ("params: 3", 'params must hold "key: value" lines'),
        ("params: {fusion_threshold_mb: 1 GB}", "fusion_threshold_mb is '1 GB', but must be a num"),
        ("params: {cache_capacity: true}", "must be a whole number"),
        ("autotune: {enabled: maybe}", "must be true or false"),
        ("logging: {level: loud}", "must be a log level"),
        ("controller: nccl", "must be mpi, gloo or js"),
    ],
)
def test_a_bad_configuration(error_of, tmp_path, text, cause):
    (tmp_path / "c.yaml").write_text(text)
    assert cause in error_of("-np 1 --config-file c.yaml train")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-np 2", "there is no command"),
        ("train", "say how many ranks"),
        ("-np 3 -H a:2 train", "3 ranks do not fit"),
        ("-np 4 -H a:2 b:2 train", "'b:2' looks like more of -H"),
        ("-np 2 --config-file absent train", "cannot read the configuration absent"),
        ("-np 2 --fusion-threshold-mb -1 train", "HOROVOD_FUSION_THRESHOLD is"),
        ("-np 2 -i 'my key' train", "has a space"),
        ("-np 2 --min-np 1 --mpi train", "--mpi cannot be used in an elastic job"),
        ("-np 2 --host-discovery-script ./x train", "the discovery script exited with status 127"),
        ("-np 2 --blacklist-cooldown-range 1 2 train", "add --min-np or --host-discovery-script"),
    ],
)
def test_mistakes(error_of, arguments, cause):
    assert cause in error_of(arguments)


def test_one_note_names_what_is_ignored(job_of, tmp_path, capsys):
    (tmp_path / "c.yaml").write_text("params: {cache_capcity: 9}")
    job_of(
        "-np 1 --gloo --mpi-args=-v --start-timeout 9 --disable-cache --config-file c.yaml train"
    )
    assert capsys.readouterr().err.splitlines() == [
        "horovod: note: ignored, having no meaning in Rondel: --start-timeout, --disable-cache, "
        "the choice of gloo, params.cache_capcity in c.yaml"
    ]


@pytest.mark.parametrize(
    ("family", "version", "variable"),
    [
        (mpi.OPEN_MPI, "4.1", "OMPI_MCA_plm_rsh_args"),
        (mpi.OPEN_MPI, "5.0", "PRTE_MCA_plm_ssh_args"),
        (mpi.MPICH, "4.2", "HYDRA_LAUNCHER_EXTRA_ARGS"),
    ],
)
def test_the_network(job_of, family, version, variable):
    interfaces = "--network-interface eth0 --network-interfaces ib0,ib1"
    job = job_of(f"-np 1 -p 2222 -i key {interfaces} train", family, version)
    assert job.variables == {variable: "-p 2222 -i key", "RONDEL_INTERFACE": "eth0,ib0,ib1"}


def test_without_mpi(job_of, error_of):
    job = job_of("-np 1 -p 2222 -i 'my key' --tcp train", None)
    assert job.ssh_arguments == ["-p", "2222", "-i", "my key"]
    assert job.variables == {"UCX_TLS": "tcp"}
    assert "--mpi needs MPI" in error_of("-np 1 --mpi train")


def test_old_spellings_suit_open_mpi_5(job_of):
    job = job_of("-np 1 --binding-args='-bind-to none' --output-filename logs x", version="5.0")
    assert job.launcher_arguments == ["--bind-to", "none", "--output", "tag,dir=logs"]


def test_version_and_build(capsys):
    assert launch.run_commandline(["-v"]) == launch.run_commandline(["--check-build"]) == 0
    version, title, *lines = capsys.readouterr().out.splitlines()
    assert version == "0.28.1" and "on Rondel" in title
    assert {"    [X] MPI", "    [ ] MXNet"} <= set(lines)


def test_the_hosts_of_an_mpi_job(job_of, tmp_path, monkeypatch):
    (tmp_path / "hosts").write_text("a slots=2\nb slots=2\n")
    monkeypatch.setenv("OMPI_MCA_orte_default_hostfile", "hosts")
    assert job_of("-np 4 train").hosts == [Host("a", 2), Host("b", 2)]
    assert job_of("-np 4 -H localhost:4 train").is_local
    left_to_mpirun = job_of("-np 4 --mpi-args='-hostfile other' train")
    assert (left_to_mpirun.hosts, left_to_mpirun.is_local) == ([], False)


def test_started_on_each_node(job_of, error_of, monkeypatch):
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    monkeypatch.setenv("SLURM_PROCID", "0")
    assert "If separate jobs are meant, unset SLURM_STEP_NUM_TASKS" in error_of("-np 2 train")
    assert job_of("-H a:2,b:2 train").ranks == 4
    monkeypatch.setenv("SLURM_PROCID", "1")
    assert "one of several processes started by srun" in error_of("-H a:2,b:2 train")


def test_the_elastic_flags_and_their_section_of_a_configuration(job_of, error_of, tmp_path):
    flags = "--min-num-proc 2 --max-np 5 --slots-per-host 2 --elastic-timeout 30 --reset-limit 0"
    job = job_of(f"-np 3 {flags} --blacklist-cooldown-range 1 9 --host-discovery-script 'echo a' t")
    assert job.elastic == Elasticity(2, 5, "echo a", 2, 30, 0, cooldown_seconds=(1, 9))
    assert (job.ranks, job.hosts, job.variables) == (3, [Host("a", 2)], {"HOROVOD_ELASTIC": "1"})
    (tmp_path / "c").write_text("elastic: {min_np: 1, max_np: 4, blacklist_cooldown_range: [1, 9]}")
    job = job_of("-np 3 --gloo --min-np 2 --config-file c t")
    assert (job.elastic, job.command) == (Elasticity(2, 4, cooldown_seconds=(1, 9)), ["t"])
    (tmp_path / "c").write_text("elastic: {min_np: two}")
    assert "c: elastic.min_np: 'two' is not a whole number" in error_of("-np 3 --config-file c t")
