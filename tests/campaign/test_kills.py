import os
import random
import signal
import time
from functools import partial
from pathlib import Path

import pytest

from adaptive_fs import Campaign

needs_proc = pytest.mark.skipif(not Path("/proc/self/stat").exists(), reason="needs Linux's /proc")
LONG = ["--set", "sampling.length=10 ns", "--set", "sampling.checkpoint_interval=10 ps"]
STATES = '[states]\nusual = "-180 < phi ALA2 < -50"\nrare = "40 < phi ALA2 < 100"\n'

STIFF_REFERENCE = """
from pathlib import Path
import numpy as np
from pydantic import BaseModel
from adaptive_fs import Provider, hookimpl

class Springs(BaseModel):
    def energies(self, atomic_numbers, xyz):
        return 40 * np.linalg.norm(xyz[:, 0] - xyz[:, -1], axis=1)

@hookimpl
def afs_energy_references():
    yield Provider("springs", Springs)
"""


def living_processes(session):
    found = []
    for file in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, its_session = file.read_text().rpartition(")")[2].split()[:4]
        except OSError:
            continue
        if int(its_session) == session and state != "Z":
            found.append(int(file.parent.name))
    return found


def parts(out):
    return set(out.glob("epochs/*/walker-*/part-*"))


def test_repeated_sigkill_changes_nothing(start_driver, write_config, wait_until, outcome):
    config = write_config(f'{STATES}[energy.reference]\nname = "springs"', STIFF_REFERENCE)
    calm = Campaign.create(config, config.with_name("calm")).run()
    out, moments, kills = config.with_name("out"), random.Random(0), 0

    def has_got_far_enough(driver, enough):
        return driver.poll() is not None or (out.exists() and len(parts(out)) >= enough)

    while True:
        driver = start_driver("run", config, "--out", out)
        # The first kill falls in the set-up; the others after some new parts, or in an analysis.
        enough = len(parts(out)) + moments.randint(8, 16) if kills else 0
        wait_until(partial(has_got_far_enough, driver, enough))
        time.sleep(moments.uniform(0, 0.1))
        driver.kill()
        if driver.wait() != -signal.SIGKILL:
            break
        kills += 1
    assert driver.returncode == 0, driver.stdout.read()
    assert kills >= 3
    assert calm.energies() and any(start.bias for start in calm.with_biased().starts())
    assert outcome(out) == outcome(calm.path)
    assert not list(out.rglob(".unfinished-*"))


@needs_proc
def test_a_second_driver_is_refused_and_workers_die_with_the_first(
    cli, start_driver, write_config, wait_until
):
    config = write_config()
    out = config.with_name("out")
    driver = start_driver("run", config, "--out", out, *LONG)
    wait_until(lambda: parts(out))
    second = cli("run", config, "--out", out, check=False)
    assert second.returncode == 1
    assert "another driver" in second.stderr
    assert "(running)" in cli("status", out).stdout
    assert len(living_processes(driver.pid)) == 3
    os.kill(max(living_processes(driver.pid)), signal.SIGSTOP)  # even a frozen one must go
    driver.kill()
    wait_until(lambda: not living_processes(driver.pid), seconds=20)
    assert "not running" in cli("status", out).stdout


@needs_proc
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_cleanly(start_driver, write_config, wait_until, number):
    config = write_config()
    out = config.with_name("out")
    driver = start_driver("run", config, "--out", out, *LONG)
    committed = wait_until(lambda: parts(out))
    os.killpg(driver.pid, number)  # as a terminal or a batch system sends it
    printed = driver.communicate(timeout=60)[0]
    assert "the same command resumes" in printed
    assert "Traceback" not in printed
    assert not living_processes(driver.pid)
    assert committed <= parts(out)


@needs_proc
def test_killed_and_hung_workers_are_replaced(
    start_driver, write_config, wait_until, reference, outcome
):
    config = write_config()
    out = config.with_name("out")
    driver = start_driver("run", config, "--out", out, "--set", "execution.patience=15 s")
    wait_until(lambda: parts(out))
    workers = sorted(set(living_processes(driver.pid)) - {driver.pid})
    os.kill(workers[0], signal.SIGKILL)
    os.kill(workers[1], signal.SIGSTOP)
    printed = driver.communicate(timeout=300)[0]
    assert driver.returncode == 0, printed
    assert "killed by signal 9" in printed
    assert "silent for 15 s" in printed
    assert outcome(out) == outcome(reference.path)
