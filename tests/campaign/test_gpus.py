"""GPUs, against the stand-in platform in stand_in/sitecustomize.py."""

import json
import os
import runpy
import time
import tomllib
from dataclasses import replace
from importlib.metadata import metadata
from pathlib import Path

import numpy as np
import openmm
import pytest

from adaptive_fs import Campaign
from adaptive_fs.driver import sharing
from adaptive_fs.driver.walker import load_system
from adaptive_fs.driver.workers import choose_platform
from adaptive_fs.engine import gpus, platforms, relax
from adaptive_fs.engine.contexts import new_context, place
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.errors import InputError
from adaptive_fs.executors.local import LocalPool, WorkerLost
from adaptive_fs.store.directory import CampaignDirectory

STAND_IN = Path(__file__).with_name("stand_in")
OLD_DRIVER = "Error loading CUDA module: CUDA_ERROR_UNSUPPORTED_PTX_VERSION (222)"
NO_DEVICE = "Error initializing CUDA: CUDA_ERROR_NO_DEVICE (100) at /src/CudaContext.cpp:889"
BUSY = "The requested CUDA device could not be loaded"
WISHES = {"name": None, "workers": None, "threads": None, "walkers": 16, "cores": 8}
ON_GPU = PlatformChoice("CUDA", {"DeviceIndex": "0"}, 1, 1, 1.0, [0])


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Returns a function that sets the GPUs, for this process and its workers."""
    file = tmp_path / "gpus.json"
    monkeypatch.setenv("STAND_IN_GPUS", str(file))
    monkeypatch.setenv("PYTHONPATH", str(STAND_IN), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.delenv(name)
    monkeypatch.setattr(gpus, "_DEVICE_FILES", tmp_path)
    monkeypatch.setattr(gpus, "_nvidia_driver_sees_a_gpu", lambda: False)
    runpy.run_path(str(STAND_IN / "sitecustomize.py"))["install"](monkeypatch.setattr)

    def give(*devices, platform="CUDA", **rest):
        file.write_text(json.dumps({"platform": platform, "devices": devices, **rest}))

    return give


@pytest.fixture
def prepared(reference):
    return load_system(CampaignDirectory(reference.path))[0]


@pytest.fixture
def choose(prepared, monkeypatch):
    """Choose as if the dipeptide were large."""
    monkeypatch.setattr(platforms, "_MOST_ATOMS_FOR_REFERENCE", 0)
    monkeypatch.setattr(platforms, "_MARGIN", np.inf)
    monkeypatch.setattr(platforms, "_TRIALS", 0)
    return lambda earlier=None, **wishes: json.loads(
        json.dumps(choose_platform(prepared, WISHES | wishes, earlier))
    )


def test_a_gpu_that_cannot_be_used_stops_the_run_with_the_reason(machine, choose, tmp_path):
    machine(OLD_DRIVER)
    with pytest.raises(InputError, match=r"UNSUPPORTED_PTX_VERSION.*update the GPU's driver"):
        choose()
    assert choose(name="cpu")["choice"]["name"] == "CPU"
    machine(None, failing=[0])
    with pytest.raises(InputError, match="LAUNCH_FAILED"):
        choose()
    machine(NO_DEVICE)
    assert choose()["choice"]["name"] == "Reference"
    with pytest.raises(InputError, match=r"NO_DEVICE \(100\)\);"):
        choose(name="CUDA")

    machine(None, platform="OpenCL", vendor="Portable Computing Language")
    assert choose()["choice"]["name"] == "Reference"

    (tmp_path / "nvidia0").touch()
    machine(None, platform="OpenCL", vendor="Intel")
    with pytest.raises(InputError, match=r'pip install "openmm\[cuda12\]'):
        choose()
    machine(None, platform="OpenCL")
    assert "OpenCL stands in for CUDA" in choose()["warnings"][0]


def test_hiding_the_gpus_is_no_fault(machine, choose, tmp_path, monkeypatch):
    (tmp_path / "nvidia0").touch()
    machine(NO_DEVICE)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert choose()["warnings"] == []


def test_a_campaign_follows_the_gpus_as_they_come_and_go(machine, choose):
    record, seen = None, []
    for devices in ([NO_DEVICE], [None], [None] * 3, [NO_DEVICE], [None] * 2):
        machine(*devices)
        record = choose(record)
        seen.append((record["choice"]["devices"], len(record["warnings"])))
    assert seen == [([], 0), ([0], 0), ([0, 1, 2], 0), ([], 1), ([0, 1], 0)]
    assert choose(record) == record
    assert "DeterministicForces" not in record["choice"]["properties"]


@pytest.mark.parametrize("platform", gpus.GPU_PLATFORMS)
def test_the_platform_says_which_devices_work(machine, choose, monkeypatch, platform):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "7,5,4,2,1")
    names = ["Large"] * 4 + ["Integrated"]
    machine(None, BUSY, None, None, None, platform=platform, names=names, failing=[0])
    record = choose()
    expected = ["2", "3"] + ["4"] * (platform != "OpenCL")
    environments = platforms.worker_environments(PlatformChoice(**record["choice"]))
    assert environments == [{"ADAPTIVE_FS_DEVICE": index} for index in expected]
    assert [warning[:17] for warning in record["warnings"]] == [
        "GPU 1 is left out",
        "GPU 0 is left out",
    ]


def test_the_other_gpus_go_on_when_one_fails(machine, finished, reference, outcome, caplog):
    machine(None, None, failing=[1])
    fork = Campaign.open(finished).fork(finished.with_name("fork"), 3, same_seed=True)
    fork.run({"execution.platform": "CUDA", "execution.workers": 2})
    assert "take over from GPU 1" in caplog.text and "LAUNCH_FAILED" in caplog.text
    assert outcome(fork.path)[0] == outcome(reference.path)[0]


def test_a_gpu_that_gives_nan_costs_no_segment(machine, finished, reference, caplog):
    fork = Campaign.open(finished).fork(finished.with_name("fork"), 3, same_seed=True)
    machine(None, None, garbling=[1])
    fork.run({"execution.platform": "CUDA", "execution.workers": 2})
    assert "take over from GPU 1" in caplog.text and "blew up" in caplog.text
    assert len(fork.segments()) == len(reference.segments())


def test_work_that_fails_on_two_gpus_is_not_passed_round_for_ever():
    with LocalPool(4, 1, gpus.worker_environments([0, 1, 2, 3], 1)) as pool:
        assert isinstance(pool.submit(os._exit, 3).exception(timeout=60), WorkerLost)
        assert sum(device.rest_left > 0 for device in pool._devices) == 1


def test_minimising_moves_on_from_a_gpu_that_fails(machine, prepared):
    machine(None, None, failing=[0])
    start, two = prepared.structures[0], replace(ON_GPU, devices=[0, 1])
    found = relax.minimise(prepared, two, start, "a.pdb", fully=True, at_all_events=True)
    assert np.abs(found.positions - start.positions).max() > 0.001


def test_a_triclinic_start_may_follow_a_rectangular_one(machine, prepared):
    machine(None)
    for box in (np.eye(3) * 3, np.array([[3, 0, 0], [0, 3, 0], [1.5, 1.5, 2.2]])):
        context, _ = new_context(prepared, "CUDA", {}, np.random.default_rng(0), box=box)
        place(context, prepared.structures[0]._replace(box=box))
        assert np.allclose(context.getState().getPeriodicBoxVectors(asNumpy=True)._value, box)


def test_a_fault_of_the_gpu_is_not_blamed_on_the_structure(machine, prepared, monkeypatch):
    def fail(*_):
        raise openmm.OpenMMException("Error downloading array: CUDA_ERROR_ECC_UNCORRECTABLE")

    machine(None)
    monkeypatch.setattr(openmm.LocalEnergyMinimizer, "minimize", fail)
    with pytest.raises(InputError, match=r"CUDA platform could not minimise.*ECC"):
        relax.minimise(
            prepared, ON_GPU, prepared.structures[0], "a.pdb", fully=True, at_all_events=True
        )


def test_compiling_kernels_is_not_timed(machine, prepared, monkeypatch):
    machine(None)
    clock, taken = [0.0], [0]

    def step(self, steps):
        late_kernels = sum(taken[0] <= at < taken[0] + steps for at in (0, 25, 250, 400))
        clock[0] += 1e-4 * steps + 3 * late_kernels
        taken[0] += steps

    monkeypatch.setattr(openmm.LangevinMiddleIntegrator, "step", step)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    assert platforms.time_step(prepared, ON_GPU) == pytest.approx(1e-4)


@pytest.mark.parametrize(
    ("saturated_by", "walkers", "cores", "workers"),
    [(1, 16, 16, 2), (4, 16, 16, 8), (99, 16, 6, 6), (99, 3, 16, 3), (99, 99, 99, 16)],
)
def test_walkers_share_a_gpu_while_that_pays(monkeypatch, saturated_by, walkers, cores, workers):
    monkeypatch.setattr(sharing, "time_shared_step", lambda _, __, n: max(n / saturated_by, 1))
    two = replace(ON_GPU, workers=2, devices=[0, 1])
    assert sharing.share_gpus(None, two, walkers, cores).workers == workers


def test_sharing_is_timed_in_real_processes_and_uses_mps(machine, prepared, tmp_path):
    machine(None)
    assert 0 < sharing.time_shared_step(prepared, ON_GPU, 2) < 0.01
    assert gpus.worker_environments([0], 4) == [{"ADAPTIVE_FS_DEVICE": "0"}]
    (tmp_path / "control").touch()
    assert gpus.worker_environments([0], 4)[0]["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] == "50"


def test_each_gpu_extra_is_one_of_openmms_own():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    theirs = metadata("openmm").get_all("Provides-Extra")
    assert "cuda12" in theirs
    for extra in {"cuda12", "cuda13", "hip6", "hip7"} & set(theirs):
        assert project["optional-dependencies"][extra][0].startswith(f"openmm[{extra}]")
