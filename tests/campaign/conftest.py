import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import adaptive_fs
from adaptive_fs import Campaign

DIPEPTIDE = Path(adaptive_fs.__file__).parent / "demo" / "alanine-dipeptide.pdb"
CONFIG = """
random_seed = 7
{plugins}
[system]
structure = "peptide.pdb"
forcefield = ["amber99sbildn.xml"]
solvent = "vacuum"
hydrogen_mass = "3 amu"

[sampling]
epochs = 4
walkers = 6
length = "4 ps"
frame_interval = "0.1 ps"
checkpoint_interval = "2 ps"

[execution]
workers = 2
"""


def _write_config(folder, extra="", plugin=None):
    shutil.copy(DIPEPTIDE, folder / "peptide.pdb")
    if plugin:
        (folder / "mine.py").write_text(plugin)
    file = folder / "campaign.toml"
    file.write_text(CONFIG.format(plugins='plugins = ["mine.py"]' if plugin else "") + extra)
    return file


@pytest.fixture(scope="session")
def config_in():
    return _write_config


@pytest.fixture
def write_config(tmp_path):
    """Write the config of the reference campaign, with ``extra`` TOML and a plugin's source."""
    return lambda extra="", plugin=None: _write_config(tmp_path, extra, plugin)


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """A four-epoch campaign that was never interrupted. Tests must not change it."""
    folder = tmp_path_factory.mktemp("reference")
    return Campaign.create(_write_config(folder), folder / "out").run()


@pytest.fixture
def finished(reference, tmp_path):
    """The path of a copy of the reference campaign."""
    return Path(shutil.copytree(reference.path, tmp_path / "out"))


@pytest.fixture(scope="session")
def outcome():
    """Reduce a campaign to all that must repeat: coordinates, plans and energies."""

    def read(path):
        campaign = Campaign.open(path, biased=True)
        coordinates = [trajectory.xyz.tobytes() for trajectory in campaign.trajectories()]
        return coordinates, campaign.plans(), campaign.energies()

    return read


@pytest.fixture
def start_driver():
    """Start ``adaptive-fs`` in the background; whatever still runs is killed after the test."""
    processes = []

    def start(*args):
        command = [sys.executable, "-m", "adaptive_fs", *map(str, args)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        processes.append(subprocess.Popen(command, start_new_session=True, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()
        process.stdout.close()


@pytest.fixture(scope="session")
def wait_until():
    def wait(condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.01)
        return result

    return wait
