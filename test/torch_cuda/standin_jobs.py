"""Builds what lets PyTorch's CUDA wheel run on the stand-in driver, and starts jobs on it.

PyTorch's allocator, streams, events, futures, autograd threads, DDP and FSDP2 are the real ones.
Below them, standin/runtime.c takes the place of the CUDA runtime, standin/nccl.c that of NCCL, and
standin/aten.cc that of ATen's kernels. None of this shows a GPU's memory ordering or its speed.

To run any script on it by hand:

    ./dev build python
    ./dev build torch-cuda
    PYTHONPATH=bindings/python RONDEL_GPU=ipc ~/.cache/rondel/pypi/torch-newest/bin/python \\
        test/torch_cuda/standin_jobs.py -n 2 SCRIPT [ARGUMENT...]

There is one GPU more than there are ranks, unless STANDIN_GPUS is set. The stand-in's other
settings are in test/cuda/standin/control.h. With no script, this only builds.
"""

import argparse
import fcntl
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
DRIVER = HERE.parents[1] / "build/plain/test/cuda/standin/.libs/libcuda.so.1"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "rondel/torch-cuda")
WHEEL = importlib.metadata.distribution("torch")
TORCH = Path(WHEEL.locate_file("torch"))

# Importing gpu_job replaces ATen's kernels.
RUN_SCRIPT = """import gpu_job, os, runpy, sys
del sys.argv[0]
sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def cuda_headers():
    nvcc = shutil.which(os.environ.get("NVCC", "nvcc"))
    home = Path(nvcc).resolve().parents[1] if nvcc else os.environ.get("CUDA_HOME")
    return Path(home or "/usr/local/cuda", "include")


def compiled(name, flags):
    """Give the library made of one file in standin/. It is kept under a hash of its inputs."""
    source = HERE / "standin" / name
    compiler = os.environ.get(*(("CC", "gcc") if source.suffix == ".c" else ("CXX", "g++")))
    inputs = repr([source.read_text(), compiler, flags, WHEEL.version])
    library = CACHE / f"{source.stem}-{hashlib.sha256(inputs.encode()).hexdigest()[:16]}.so"
    CACHE.mkdir(parents=True, exist_ok=True)
    with open(library.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            partial = library.with_suffix(".partial")
            common = ["-shared", "-fPIC", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
            subprocess.run([compiler, *common, "-o", partial, source, *flags], check=True)
            partial.rename(library)
    return library


def nccl_symbols(which, *libraries):
    command = ["nm", "--dynamic", "--format=just-symbols", f"--{which}-only", *libraries]
    names = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    return {name for name in names if name.startswith("nccl")}


def build_nccl():
    wanted = nccl_symbols("undefined", *TORCH.glob("lib/libtorch_[cnp]*.so"))
    missing = sorted(wanted - nccl_symbols("defined", DRIVER))
    listed = "-DMISSING_CALLS=" + " ".join(f"REFUSE({name})" for name in missing)
    return compiled("nccl.c", [listed, "-Wl,-soname,libnccl.so.2,--no-as-needed", str(DRIVER)])


def build_runtime():
    return compiled("runtime.c", [f"-isystem{cuda_headers()}", "-Wl,-z,lazy"])


def build_aten():
    flags = ["-std=c++20", f"-isystem{TORCH}/include", f"-isystem{cuda_headers()}"]
    return compiled("aten.cc", [*flags, f"-L{TORCH}/lib", "-lc10", "-lc10_cuda", "-ltorch_cpu"])


def environment(ranks):
    """Build what is missing, and give the variables that put a job on the stand-in."""
    assert DRIVER.exists(), "`./dev build torch-cuda` builds the stand-in driver"
    return {
        "LD_PRELOAD": f"{DRIVER}:{build_runtime()}:{build_nccl()}",
        "STANDIN_ATEN": str(build_aten()),
        "STANDIN_GPUS": os.environ.get("STANDIN_GPUS", str(ranks + 1)),
        "PYTHONPATH": os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("-n", dest="ranks", type=int, default=2)
    parser.add_argument("command", nargs=argparse.REMAINDER, help="a script and its arguments")
    options = parser.parse_args()
    variables = environment(options.ranks)
    if options.command:
        mpirun = [os.environ.get("MPIRUN", "mpirun"), "-n", str(options.ranks)]
        python = [sys.executable, "-X", "faulthandler", "-c", RUN_SCRIPT]
        os.execvpe(mpirun[0], [*mpirun, *python, *options.command], os.environ | variables)


if __name__ == "__main__":
    main()
