import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# Tests compare runs to the bit, which only processors allow.
os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="-1")
REPOSITORY = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def public_data():
    """The folder of public trajectories, conformers and systems, which is not in the repository."""
    folder = Path(os.environ.get("ADAPTIVE_FS_DATA", REPOSITORY.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public data folder is absent; set ADAPTIVE_FS_DATA to its path")
    return folder


@pytest.fixture(scope="session")
def cli():
    """Run ``adaptive-fs`` in a real process. It must succeed unless ``check`` is False."""

    def run(*args, check=True, **options):
        command = [sys.executable, "-m", "adaptive_fs", *map(str, args)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=400, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    return run
