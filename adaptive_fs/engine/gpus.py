"""Finding the GPUs that OpenMM can use, and noticing one that it cannot."""

import ctypes
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import openmm

from adaptive_fs.cores import DEVICE_VARIABLE
from adaptive_fs.errors import InputError, SimulationError

GPU_PLATFORMS = ("CUDA", "HIP", "OpenCL")

_VENDORS = {"CUDA": "NVIDIA", "HIP": "AMD"}
_SUPPORTED_VENDORS = re.compile("NVIDIA|AMD|Apple|Intel")
"""Of other OpenCL drivers, such as PoCL, OpenMM warns that results may be incorrect."""
_MOST_DEVICES = 64
_PAST_THE_LAST = "Illegal value for DeviceIndex"
_NO_DEVICE = re.compile(f"no_?device|stub_library|{_PAST_THE_LAST}", re.I)
_CUDA_ERROR_STUB_LIBRARY, _CUDA_ERROR_NO_DEVICE = 34, 100
_DEVICE_FILES = Path("/dev")


class GpuUnusable(InputError, SimulationError):
    """There is a GPU, or one was asked for, and OpenMM cannot run on it."""


@dataclass
class Gpus:
    """One platform's ``devices`` that work, and OpenMM's reason for each that does not."""

    platform: str
    properties: dict[str, str] = field(default_factory=dict)
    devices: list[int] = field(default_factory=list)
    faults: dict[int, str] = field(default_factory=dict)
    vendor: str = ""
    warnings: list[str] = field(default_factory=list)


def installed_platforms() -> list[str]:
    number = openmm.Platform.getNumPlatforms()
    return [openmm.Platform.getPlatform(i).getName() for i in range(number)]


def try_device(platform: str, properties: dict[str, str]) -> dict[str, str]:
    """Take a step, which an installed platform does not promise. Return its properties."""
    system, integrator = openmm.System(), openmm.VerletIntegrator(0.001)
    system.addParticle(1.0)
    chosen = openmm.Platform.getPlatformByName(platform)
    context = openmm.Context(system, integrator, chosen, properties)
    context.setPositions([[0, 0, 0]])
    integrator.step(1)
    context.getState(getPositions=True)
    return {name: chosen.getPropertyValue(context, name) for name in chosen.getPropertyNames()}


def reason_of(error: Exception) -> str:
    """Return OpenMM's message, less the place in its source."""
    return re.sub(r" at \S+:\d+$", "", " ".join(str(error).split()))


def _best_opencl_device() -> dict[str, str]:
    try:
        return try_device("OpenCL", {"Precision": "mixed"})
    except openmm.OpenMMException:  # Apple's GPUs lack the double precision that mixed needs
        return try_device("OpenCL", {"Precision": "single"})


def _survey(platform: str) -> Gpus:
    """Try each device in turn, until the platform says that there are no more."""
    found, model = Gpus(platform, {"Precision": "mixed"}, vendor=_VENDORS.get(platform, "")), None
    if platform not in installed_platforms():
        failures = openmm.Platform.getPluginLoadFailures()
        ours = (failure for failure in failures if f"OpenMM{platform}." in failure)
        found.faults[0] = next(ours, f"OpenMM's {platform} plugin is not installed")
        return found
    if platform == "OpenCL":
        try:
            best = _best_opencl_device()
        except openmm.OpenMMException as error:
            found.faults[0] = reason_of(error)
            return found
        found.properties = {key: best[key] for key in ("Precision", "OpenCLPlatformIndex")}
        # OpenCL also lists processors and integrated GPUs, which would hold up every epoch.
        found.vendor, model = best["OpenCLPlatformName"], best["DeviceName"]
    for index in range(_MOST_DEVICES):
        try:
            opened = try_device(platform, found.properties | {"DeviceIndex": str(index)})
        except openmm.OpenMMException as error:
            if index and _PAST_THE_LAST in str(error):
                break
            found.faults[index] = reason_of(error)
        else:
            found.devices += [index] * (model in (None, opened["DeviceName"]))
    return found


def _can_open(pattern: str) -> bool:
    """A batch system leaves other jobs' device files in sight, and refuses to open them."""
    for file in _DEVICE_FILES.glob(pattern):
        with suppress(OSError):
            os.close(os.open(file, os.O_RDONLY))
            return True
    return False


def _is_hidden(*variables: str) -> bool:
    """Say whether the user has hidden every GPU, with a list such as "" or "-1"."""
    lists = (os.environ[name] for name in variables if name in os.environ)
    return any(not re.match(r"\s*(\d|GPU-|MIG-)", listed) for listed in lists)


def _nvidia_driver_sees_a_gpu() -> bool:
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return False
    return status not in (_CUDA_ERROR_STUB_LIBRARY, _CUDA_ERROR_NO_DEVICE)


def _is_present(failed: Gpus) -> bool:
    """Say whether there is a GPU for a platform that has failed."""
    is_installed = failed.platform in installed_platforms()
    saw_one = is_installed and not _NO_DEVICE.search(failed.faults[0])
    if failed.platform == "CUDA" and not _is_hidden("CUDA_VISIBLE_DEVICES"):
        return (saw_one if is_installed else _nvidia_driver_sees_a_gpu()) or _can_open(
            "nvidia[0-9]*"
        )
    if failed.platform == "HIP" and not _is_hidden("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"):
        # Many AMD laptops have this file and no GPU that HIP supports, so the plugin must be there.
        return saw_one or ("not installed" not in failed.faults[0] and _can_open("kfd"))
    return False


def unusable(platform: str, reason: str) -> GpuUnusable:
    extra = "hip7" if platform == "HIP" else "cuda12"
    if "plugin" in reason or "Error loading library" in reason:
        mend = f'install it with pip install "openmm[{extra}]=={openmm.__version__}"'
        mend = "install an OpenCL driver" if platform == "OpenCL" else mend
    elif re.search("PTX|DRIVER|architecture", reason, re.I):
        mend = "update the GPU's driver, or install OpenMM for the version that nvidia-smi shows"
    else:
        mend = "check that the GPU is free and sound, and that CUDA_VISIBLE_DEVICES names it"
    return GpuUnusable(
        f"{platform} cannot run on a GPU here ({reason}); {mend}. To run without one, set "
        'execution.platform = "CPU"'
    )


def find(platform: str | None = None) -> Gpus | None:
    """Return the GPUs of ``platform``, or of the first that has any; None if there is no GPU.

    Raise ``GpuUnusable`` sooner than leave a GPU idle.
    """
    broken = None
    for name in [platform] if platform else GPU_PLATFORMS:
        found = _survey(name)
        if not platform and not _SUPPORTED_VENDORS.search(found.vendor):
            continue
        if found.devices and (not broken or broken.vendor in found.vendor):
            found.warnings = [f"GPU {i} is left out: {why}" for i, why in found.faults.items()]
            if broken:
                found.warnings.append(
                    f"{name} stands in for {broken.platform}, which is usually faster but cannot "
                    f"run ({broken.faults[0]})"
                )
            return found
        if not (broken or found.devices) and (platform or _is_present(found)):
            broken = found
    if broken:
        raise unusable(broken.platform, broken.faults[0])
    return None


def mps_is_running() -> bool:
    """Say whether NVIDIA's Multi-Process Service lets processes run on a GPU at the same time."""
    return os.path.lexists(
        Path(os.environ.get("CUDA_MPS_PIPE_DIRECTORY", "/tmp/nvidia-mps"), "control")
    )


def worker_environments(devices: list[int], per_device: int) -> list[dict[str, str]]:
    """Return the environment of the workers on each device."""
    shared = {}
    if per_device > 1 and mps_is_running():
        # Twice an even share: the clients then neither crowd each other nor leave gaps.
        name = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
        shared[name] = os.environ.get(name, str(max(200 // per_device, 1)))
    return [{DEVICE_VARIABLE: str(index)} | shared for index in devices]
