"""Checks of the GPUs, their driver and NCCL."""

import ctypes
import importlib.metadata
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rondel import _core
from rondel._command.doctor import probes
from rondel._command.doctor.findings import Finding, ok, problem, warning
from rondel._command.doctor.machine import ENLARGE_SHM, is_shm_small

NO_DEVICE = 100
# These are the cause and the fix for each error code of cuInit().
DRIVER_FAULTS = {
    34: ("libcuda.so.1 is the CUDA Toolkit's stub", "take its folder off LD_LIBRARY_PATH"),
    802: ("the NVSwitch fabric is not ready", "start the nvidia-fabricmanager service"),
    803: (
        "libcuda.so.1 and the kernel's driver are of different versions",
        "reboot after a driver update, and keep other copies of libcuda off LD_LIBRARY_PATH",
    ),
    804: (
        "this GPU does not support CUDA's forward-compatibility libraries",
        "remove cuda-compat from the container, or update the host's driver",
    ),
}


def report_driver() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    version, count, device = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    names = []
    if not (error := cuda.cuInit(0)):
        cuda.cuDriverGetVersion(ctypes.byref(version))
        cuda.cuDeviceGetCount(ctypes.byref(count))
    for ordinal in range(count.value):
        name = ctypes.create_string_buffer(b"GPU", 256)
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        with suppress(AttributeError):
            cuda.cuDeviceGetName(name, len(name), device)
        names.append(name.value.decode(errors="replace"))
    probes.report(
        error=error, version=f"{version.value // 1000}.{version.value % 1000 // 10}", names=names
    )


def report_nccl() -> None:
    code = ctypes.c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(code))
    major, rest = divmod(code.value, 10000 if code.value >= 20900 else 1000)
    probes.report(nccl="{}.{}.{}".format(major, *divmod(rest, 100)))


def main() -> None:
    for report in (report_driver, report_nccl):
        with suppress(OSError):
            report()


def check_missing_driver() -> Finding:
    if not os.path.exists("/proc/driver/nvidia"):
        return ok("gpu", "no NVIDIA driver: tensors must be in host memory")
    return warning(
        "gpu",
        "the kernel has NVIDIA's driver, but libcuda.so.1 cannot be loaded",
        "in a container, use docker run --gpus all; else install the driver's libraries",
    )


def check_driver(error: int, version: str, names: list[str]) -> Finding:
    if error == NO_DEVICE or not (error or names):
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            text = f"the driver finds no GPU with CUDA_VISIBLE_DEVICES={visible!r}"
            return warning("gpu", text, "unset it, or choose among those of nvidia-smi -L")
        return warning("gpu", "the driver finds no GPU", "in a container: docker run --gpus all")
    if error:
        other = (f"cuInit fails with error {error}", "see what nvidia-smi says")
        return problem("gpu", *DRIVER_FAULTS.get(error, other))
    kinds = ", ".join(f"{names.count(name)} x {name}" for name in dict.fromkeys(names))
    text = f"{kinds}, with a driver for CUDA {version}"
    if not _core.WITH_CUDA:
        fix = "unset NVCC, and install Rondel again with pip's --force-reinstall --no-cache-dir"
        return problem("gpu", f"{text}, but Rondel was built without CUDA", fix)
    if [int(part) for part in version.split(".")] < [11, 4]:
        return problem("gpu", f"{text}, but Rondel needs 11.4", "install driver 470 or later")
    return ok("gpu", text)


def nccl_from_pip() -> str | None:
    """Return the version of the NCCL that PyTorch's wheels bring, which is on no search path."""
    for package in importlib.metadata.distributions():
        if re.match("nvidia.nccl", package.name or ""):
            return package.version
    return None


def check_nccl(version: str | None) -> Finding:
    if not version:
        return ok("nccl", "not found, so device tensors take Rondel's own kernels")
    if is_shm_small() and [int(part) for part in re.findall(r"\d+", version)[:2]] < [2, 19]:
        text = f"NCCL {version} dies of SIGBUS when so small a /dev/shm fills up"
        return warning("nccl", text, f"use rondel run --take-over; or {ENLARGE_SHM}")
    return ok("nccl", f"NCCL {version}")


def check(versions: dict[str, str], seconds: float) -> Iterator[Finding]:
    outcome = probes.run_alone(probes.main_command("gpu"), seconds)
    found: dict[str, Any] = {key: record[key] for record in outcome.records for key in record}
    if "error" in found:
        finding = check_driver(found["error"], found["version"], found["names"])
        if finding.level == "ok":
            versions["CUDA driver"] = found["version"]
        yield finding
    elif outcome.status == 0:
        yield check_missing_driver()
    else:
        text = f"asking the NVIDIA driver failed: {outcome.cause}"
        yield problem("gpu", text, "see what nvidia-smi and dmesg say")
    yield check_nccl(nccl_from_pip() or found.get("nccl"))
