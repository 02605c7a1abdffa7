"""Tests each way to install from a copy of the source, and the message for a missing tool."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from pytest_jobs import run_job

import rondel

ROOT = Path(__file__).parents[2]
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]
QUICK = {"NVCC": "no", "CFLAGS": "-O0"}
LINUX = sys.platform == "linux"
PTX = (ROOT / "ops/cuda/kernels/kernels.ptx").read_bytes()
FATBIN_MAGIC = bytes(ctypes.c_uint32(0xBA55ED50)) + b"\1\0\x10\0"

# Nothing may be found through the checkout, or through the wheel under test.
CLEAN = {"PYTHONPATH": "", "PYTHON_BUILD_DIR": ""}

PROGRAM = """
import sys, rondel
rondel.init()
assert rondel.__file__.startswith(sys.argv[1]), rondel.__file__
assert rondel.allreduce(rondel.rank() + 1, op=rondel.Sum) == 3
assert str(rondel.cuda_built()) == sys.argv[2]
"""


def run(*command, env=None, cwd=None, check=True):
    done = subprocess.run(
        list(map(str, command)),
        env=os.environ | CLEAN | (env or {}),
        cwd=cwd,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
        check=False,
    )
    assert done.returncode == 0 or not check, done.stdout
    return done


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=ROOT)
    return folder / f"rondel-{rondel.__version__}.tar.gz"


@pytest.fixture
def source(sdist, tmp_path):
    shutil.unpack_archive(sdist, tmp_path)
    return (tmp_path / sdist.name.removesuffix(".tar.gz")).rename(tmp_path / "the source")


def check_installation(python, scripts, site, cuda, env):
    job = run_job(2, [python, "-c", PROGRAM, site, cuda], env, "/")
    assert job.returncode == 0, job.stderr
    job = run_job(2, [scripts / "rondel-bench", "-b", "4K", "-e", "4K"], env, "/")
    assert job.returncode == 0, job.stderr
    assert re.search(r"^ +4096 +1024 +float32", job.stdout, re.MULTILINE)


def check_without_mpi(site, cuda):
    env, program = {"PYTHONPATH": str(site)}, [sys.executable, "-c", PROGRAM, site, cuda]
    job = run_job(None, [sys.executable, "-m", "rondel", "run", "-n", 2, *program], env, "/")
    assert job.returncode == 0, job.stderr
    job = run_job(None, program, env | {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"})
    assert "this job needs MPI, and Rondel was built without it" in job.stderr


def test_the_sdist_has_no_binaries_and_supports_gpus_without_nvcc(sdist, tmp_path):
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if re.search(r"\.s?o$|/_lib/", name)]
    site = tmp_path / "site"
    options = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--target", site]
    (tmp_path / "nvcc").symlink_to(shutil.which("false"))  # It hides any that works.
    env = QUICK | {"NVCC": "", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    run(*PIP, "install", *options, sdist, env=env)
    library = (site / "rondel/_lib/librondel-python.so").read_bytes()
    assert (PTX in library) == LINUX and FATBIN_MAGIC not in library
    (record,) = site.glob("rondel-*.dist-info/WHEEL")
    assert "Tag: cp310-abi3-" in record.read_text()
    check_installation(sys.executable, site / "bin", site, LINUX, {"PYTHONPATH": str(site)})
    shutil.rmtree(site / "rondel/_lib/mpi")
    check_without_mpi(site, LINUX)


@pytest.mark.slow
def test_a_build_needs_no_mpi(source, tmp_path):
    (tmp_path / "mpicc").symlink_to(shutil.which("false"))  # It hides any that works.
    env = QUICK | {"MPICC": "", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    build = run(sys.executable, source / "bindings/python/wheel_build/native.py", tmp_path, env=env)
    assert "No MPI was found" in build.stdout
    check_without_mpi(source / "bindings/python", False)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["folder", "editable", "wheel", "sdist", "git"])
def test_installing_into_a_new_environment(route, sdist, source, tmp_path):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    wanted = {"folder": ["."], "editable": ["-e", "."], "sdist": [sdist]}.get(route)
    if route == "wheel":
        run(sys.executable, "-m", "build", "--wheel", source, env=QUICK)
        wanted = list(source.glob("dist/*.whl"))
    elif route == "git":
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        for command in ["init"], ["add", "."], [*author, "commit", "-m", "All"]:
            run("git", *command, cwd=source)
        wanted = [f"git+{source.as_uri()}"]
    cuda = route == "folder" and rondel.cuda_built()
    run(
        venv / "bin/pip",
        "install",
        "--no-cache-dir",
        *wanted,
        cwd=source,
        env={} if cuda else QUICK,
    )
    if route != "editable":
        shutil.rmtree(source)
    site = source if route == "editable" else venv
    check_installation(venv / "bin/python", venv / "bin", site, cuda, CLEAN)


def code_flags(source, commands):
    """The flags that decide what code is made of a source file, in a build's list of commands."""
    lines = commands.replace("\\\n", " ").splitlines()
    command = next(line for line in lines if source in line and " -o " in line)
    found = re.findall(r"(?<=\s)-(?:[Ofm]\S+|-?[a-z][\w-]*=\S+|pthread|D_GNU_SOURCE)", command)
    libtool = {"--mode=compile", "--tag=CC", "-fPIC"}  # It takes two itself, and adds the third.
    # configure leaves the GPU's code uncompressed, so that a test can inspect it.
    return set(found) - libtool - {"-compress=false"}


@pytest.mark.skipif(not shutil.which("autoreconf"), reason="configure is made by autoreconf")
def test_the_wheel_and_configure_compile_alike(sdist, tmp_path):
    shutil.unpack_archive(sdist, tmp_path)
    tree = tmp_path / sdist.name.removesuffix(".tar.gz")
    run("./autogen.sh", cwd=tree)
    run("./configure", "--disable-static", "--disable-dependency-tracking", cwd=tree)
    by_make = run("make", "-n", "V=1", "libengine.la", cwd=tree).stdout
    script = "import native; native.write_rules(native.Writer(open('build.ninja', 'w'), 1 << 20))"
    env = {"PYTHONPATH": str(tree / "bindings/python/wheel_build")}
    run(sys.executable, "-c", script, env=env, cwd=tree)
    by_ninja = run(sys.executable, "-m", "ninja", "-t", "commands", cwd=tree).stdout
    sources = set(
        re.findall(r"(?<=/)(?:core|timeline|ops|coordinator)/\S+\.(?:c|ptx)(?= )", by_ninja)
    )
    assert any(source.startswith("ops/cpu/") for source in sources)
    for source in sources - {"core/mpi/loader.c", "core/mpi/search.c"}:  # Only pip builds these.
        ours = code_flags(source, by_ninja)
        assert "-ffp-contract=off" in ours or source.endswith(".ptx")
        assert ours == code_flags(source, by_make), source


def hide(header, folder):
    (folder / header).write_text("#error absent\n")
    return {"CPPFLAGS": f"-I{folder}"}


@pytest.mark.parametrize(
    ("setting", "text"),
    [
        ({"CC": "/no/cc"}, r"C compiler is missing. Install build-essential \(Debian.* c-compiler"),
        ({"MPICC": "/no/mpicc"}, r"MPI is missing. Install libopenmpi-dev \(Debian.* openmpi \(co"),
        ("hwloc.h", r"hwloc 2 is missing. Install libhwloc-dev \(Debian.* libhwloc \(conda-forge"),
        ({"NVCC": "false"}, "false does not work: it takes CUDA 11.4 or later"),
    ],
    ids=["compiler", "mpi", "hwloc", "nvcc"],
)
def test_a_missing_tool_gives_one_message(source, tmp_path, setting, text):
    env = hide(setting, tmp_path) if isinstance(setting, str) else setting
    done = run(
        *PIP, "wheel", "--no-build-isolation", "--no-deps", ".", env=env, cwd=source, check=False
    )
    assert done.returncode != 0
    assert len(re.findall(f"Rondel cannot be built: .*{text}", done.stdout)) == 1, done.stdout
    assert "Traceback" not in done.stdout


def test_the_gpu_kernels_are_compiled_ahead_if_there_is_nvcc():
    library = (Path(rondel.__file__).parent / "_lib/librondel-python.so").read_bytes()
    assert rondel.cuda_built() == (LINUX and os.environ.get("NVCC") != "no") == (PTX in library)
    if rondel.cuda_built() and shutil.which("nvcc"):
        assert FATBIN_MAGIC in library


def test_type_checkers_see_the_results(tmp_path):
    (tmp_path / "user.py").write_text(
        "import rondel\n"
        "reveal_type(rondel.synchronize(rondel.allreduce_async_(bytearray())))\n"
        "reveal_type(rondel.broadcast_object(str(rondel.rank())))\n"
        "rondel.broadcast(1, root_rank='first')\n"
    )
    env = {"PYTHONPATH": str(Path(rondel.__file__).parents[1])}
    cache = f"--cache-dir={ROOT}/build/mypy-user"
    done = run(
        sys.executable,
        "-m",
        "mypy",
        "--strict",
        cache,
        "user.py",
        env=env,
        cwd=tmp_path,
        check=False,
    )
    assert re.findall(r'Revealed type is "(?:builtins\.)?(\w+)"', done.stdout) == [
        "bytearray",
        "str",
    ]
    assert re.findall(r"user.py:(\d): error", done.stdout) == ["4"]


def test_the_first_example_of_the_python_page(mpirun):
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)[1]
    job = mpirun(2, example)
    assert job.returncode == 0
    assert job.stdout.count(re.search(r"print.*# (.*)", example)[1]) == 2
