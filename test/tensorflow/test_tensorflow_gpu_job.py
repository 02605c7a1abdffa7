"""The job that `./dev gpu-check` runs on a GPU, here on the stand-in driver and on the CPU."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import tensorflow as tf

HERE = Path(__file__).resolve().parent
JOB = HERE.parent / "cuda/tensorflow_job.py"
DRIVER = HERE.parents[1] / "build/plain/test/cuda/standin/.libs/libcuda.so.1"

# TensorFlow uses a GPU only if it can load all of these.
LIBRARIES = "cudart.so.12 cublas.so.12 cublasLt.so.12 cufft.so.11 cusolver.so.11 cusparse.so.12"
CUDNN = "8" if tf.__version__.startswith(("2.15.", "2.16.", "2.17.")) else "9"


def cuda_headers():
    nvcc = shutil.which(os.environ.get("NVCC", "nvcc"))
    home = Path(nvcc).resolve().parents[1] if nvcc else os.environ.get("CUDA_HOME")
    return Path(home or "/usr/local/cuda", "include")


def build_libraries(folder):
    """Compile standin/ as the driver, and give it the names of all of NVIDIA's libraries.

    It depends on the stand-in under its other name, libnccl.so.2.
    """
    shared = [os.environ.get("CC", "gcc"), "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"]
    name_only = ["-xc", os.devnull, "-Wl,-soname,libnccl.so.2", "-o", "name.so"]
    sources = ["-D_GNU_SOURCE", *(HERE / "standin").glob("*.c")]
    link = ["-Wl,-soname,libcuda.so.1,--no-as-needed,-Bsymbolic", "name.so", "-o", "libcuda.so.1"]
    for arguments in (name_only, [f"-isystem{cuda_headers()}", *sources, *link]):
        subprocess.run([*shared, *arguments], cwd=folder, check=True)
    (folder / "libnccl.so.2").symlink_to(DRIVER)
    for name in [*LIBRARIES.split(), f"cudnn.so.{CUDNN}", "nvidia-ml.so.1"]:
        (folder / f"lib{name}").symlink_to("libcuda.so.1")


@pytest.mark.skipif(not tf.test.is_built_with_cuda(), reason="this TensorFlow has no GPU device")
@pytest.mark.skipif(not DRIVER.exists(), reason="the stand-in driver has not been built")
@pytest.mark.parametrize("ranks", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_on_the_standin(mpirun, tmp_path, ranks):
    build_libraries(tmp_path)
    paths = ["nccl", "ipc", "staged"]
    settings = {
        "LD_LIBRARY_PATH": os.pathsep.join([str(tmp_path), os.environ.get("LD_LIBRARY_PATH", "")]),
        "STANDIN_CUDNN_MAJOR": CUDNN,
        "STANDIN_GPUS": str(ranks),
        "STANDIN_SEED": os.environ.get("TEST_SEED", "1"),
        "RONDEL_GPU_BUFFER_BYTES": "2M",
    }
    job = mpirun(ranks, JOB, "standin", *paths, env=settings)
    assert job.returncode == 0
    for path in paths:
        assert job.stdout.count(f"passed on standin, path {path}") == ranks
    assert job.stderr.count('its handle was dropped: "doomed"') == ranks


@pytest.mark.slow
def test_on_the_cpu(mpirun):
    job = mpirun(2, JOB, "cpu")
    assert job.returncode == 0
    assert job.stdout.count("passed on cpu") == 2
