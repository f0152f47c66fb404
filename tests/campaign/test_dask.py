import os
import signal
import sys
import threading
from contextlib import suppress

import pytest

from adaptive_fs import Campaign
from adaptive_fs.errors import InputError, SimulationError
from adaptive_fs.executors import jobs
from adaptive_fs.executors.dask import dask_pool
from adaptive_fs.executors.settings import ExecutionSettings

distributed = pytest.importorskip("distributed", reason="the dask extra is not installed")


def test_a_cluster_whose_workers_are_killed_gives_the_local_result(
    write_config, tmp_path, reference, outcome, wait_until
):
    out, killed = tmp_path / "out", []
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=2, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):

        def kill_workers():
            for epoch, pid in enumerate(client.run(os.getpid).values(), start=1):
                wait_until((out / f"epochs/000{epoch}/walker-002/part-001").exists)
                os.kill(pid, signal.SIGKILL)
                killed.append(pid)

        killer = threading.Thread(target=kill_workers, daemon=True)
        killer.start()
        on_cluster = {"execution.scheduler": cluster.scheduler_address}
        Campaign.create(write_config(), out, on_cluster).run()
        assert len(killed) == 2
    assert outcome(out) == outcome(reference.path)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """A batch system that runs each job at once, on this machine. Returns the overrides for it."""
    folder = tmp_path / "bin"
    folder.mkdir()
    commands = {
        "sbatch": 'cp "$1" "$0.$$"; setsid bash "$0.$$" > /dev/null 2>&1 & echo $!',
        "scancel": 'kill -- "-$1" || kill "$1"',
        "squeue": 'kill -0 "$5" 2> /dev/null && echo RUNNING',
    }
    for name, text in commands.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    cluster = {"kind": "slurm", "memory": "4 GB", "interface": "lo"}
    return {"execution.workers": 1, "execution.cluster": cluster}


needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs setsid and lo")


@needs_linux
def test_jobs_run_from_a_path_with_spaces_and_listen_only_on_loopback(
    slurm, reference, tmp_path, outcome, caplog
):
    import psutil

    fork = reference.fork(tmp_path / "it's a folder" / "out", 3, same_seed=True)
    listening = set()

    def look(progress):
        for process in psutil.process_iter(["cmdline"]):
            if any("it's a folder" in word for word in process.info["cmdline"] or ()):
                for one in (process, *process.children(recursive=True)):
                    with suppress(psutil.Error):
                        ports = one.net_connections()
                        listening.update(p.laddr.ip for p in ports if p.status == "LISTEN")

    dies_once = f"if mkdir {tmp_path}/tried; then exit 1; fi"
    slurm["execution.cluster"]["job_script_prologue"] = [
        f'grep -q "name tria[l]" "$0" || {dies_once}'
    ]
    fork.run(slurm, look)
    assert caplog.text.count("Replacing a job") == 1
    assert listening == {"127.0.0.1"}
    assert outcome(fork.path) == outcome(reference.path)


@needs_linux
@pytest.mark.parametrize(
    ("prologue", "shown"),
    [
        ("ls /no/such/module || exit", "cannot access '/no/such/module'"),
        ("echo so long; kill -9 $$", "so long"),  # only the queue can tell of this
    ],
)
def test_jobs_that_die_before_they_connect_stop_the_run_with_their_own_words(
    slurm, finished, monkeypatch, prologue, shown
):
    monkeypatch.setattr(jobs, "_SECONDS_BETWEEN_QUERIES", 0 if "kill" in prologue else 1e9)
    slurm["execution.cluster"]["job_script_prologue"] = [prologue]
    with pytest.raises(InputError, match=f"ended before it connected.*{shown}"):
        Campaign.open(finished).run(slurm | {"execution.workers": 2})


def test_a_worker_whose_gpu_fails_is_retired_unless_it_is_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))  # these workers are threads of ours

    def fail():
        raise SimulationError("the CUDA platform failed")

    private = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, processes=False, **private) as cluster,
        dask_pool(ExecutionSettings(scheduler=cluster.scheduler_address), tmp_path) as pool,
    ):
        for _ in range(2):
            assert isinstance(pool.submit(fail).exception(), SimulationError)
            assert len(cluster.scheduler.workers) == 1
        assert pool.submit(abs, -1).result() == 1
