"""Dask workers as jobs of a batch system, and a watch for jobs that die before they connect."""

import itertools
import logging
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from adaptive_fs.errors import InputError
from adaptive_fs.executors.settings import ClusterSettings

log = logging.getLogger(__name__)

_CLUSTER_CLASSES = {
    "slurm": "SLURMCluster",
    "pbs": "PBSCluster",
    "lsf": "LSFCluster",
    "sge": "SGECluster",
}
# The command that asks after a job, and what it prints once the job has left the queue.
_QUERIES = {
    "slurm": (
        "squeue --noheader --format %T --jobs",
        r"\A\s*\Z|Invalid job id|CANCELLED|COMPLETED|FAIL|OUT_OF_MEMORY|TIMEOUT",
    ),
    "pbs": ("qstat", r"Unknown Job|has finished| [CF] "),
    "lsf": ("bjobs", r"is not found| (DONE|EXIT) "),
    "sge": ("qstat -j", r"do not exist"),
}
_SECONDS_BETWEEN_QUERIES = 60.0
_MOST_DEATHS_IN_A_ROW = 3
_LINES_SHOWN = 3


class _QuotedKeys:
    """dask-jobqueue puts the paths of a Security's keys on a command line as they are."""

    def __init__(self, security: Any) -> None:
        self._security = security

    def get_tls_config_for_role(self, role: str) -> dict[str, str]:
        found = self._security.get_tls_config_for_role(role)
        return {key: shlex.quote(str(value)) for key, value in found.items()}


def _reporting(job_class: Any, logs: Path) -> Any:
    """Return a job class whose script leaves its output in ``logs``, and a mark when it ends."""
    from distributed.core import Status

    class Job(job_class):
        _job_script_prologue: list[str] | None

        def __init__(self, *args: Any, security: Any = None, **options: Any) -> None:
            super().__init__(*args, security=security and _QuotedKeys(security), **options)
            output, mark = (shlex.quote(str(logs / f"{self.name}.{end}")) for end in ("log", "end"))
            first = [f"trap {shlex.quote(f'echo $? > {mark}')} EXIT", f"exec > {output} 2>&1"]
            self._job_script_prologue = [*first, *(self._job_script_prologue or ())]

        async def close(self) -> None:
            await super().close()
            # Left running, a job that a traceback still refers to fails an assertion of Dask's.
            self.status = Status.closed

    return Job


def _numbering(cluster_class: Any) -> Any:
    """Return a cluster class that never gives a job the name of one that has ended."""
    numbers = itertools.count(1)

    class Cluster(cluster_class):
        def new_worker_spec(self) -> dict[str, Any]:
            return {f"job{next(numbers)}": self.new_spec}

    return Cluster


class Jobs:
    """A ``cluster``, for the caller to close, whose jobs must be able to write in ``folder``."""

    def __init__(self, settings: ClusterSettings, threads: int, folder: Path) -> None:
        import dask.config
        import dask_jobqueue

        self._kind, theirs = settings.kind, dict(settings.model_extra or {})
        logs = Path(theirs.pop("log_directory", folder / "jobs")).expanduser().absolute()
        for needed in (folder, logs):
            needed.mkdir(parents=True, exist_ok=True)
        # Every run gives its jobs the same names.
        self._logs = Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=logs))
        self._connected: set[str] = set()
        self._deaths, self._last_query = 0, time.monotonic()

        def given(key: str) -> Any:
            return theirs.get(key) or dask.config.get(f"jobqueue.{settings.kind}.{key}", None)

        cluster_class = getattr(dask_jobqueue, _CLUSTER_CLASSES[settings.kind])
        options = {
            # One task to a job; the job's other cores are that task's threads.
            "cores": 1,
            "processes": 1,
            "job_cpu" if settings.kind == "slurm" else "ncpus": threads,
            # TLS with throwaway certificates, and no dashboard: clusters have other users.
            "security": True,
            "shared_temp_directory": str(folder),
            "python": given("python") or shlex.quote(sys.executable),
        }
        if settings.kind in ("pbs", "sge"):
            del options["ncpus"]  # these take the cores in resource_spec
        # Dask's HTTP servers cannot be turned off, so they are kept to loopback.
        loopback = "127.0.0.1:0"
        unseen = ["--no-dashboard", "--dashboard-address", loopback]
        merged = {
            "scheduler_options": {"dashboard": False, "dashboard_address": loopback}
            | theirs.get("scheduler_options", {}),
            "worker_extra_args": [*unseen, *(given("worker_extra_args") or ())],
            "job_cls": _reporting(cluster_class.job_cls, self._logs),
        }
        if re.fullmatch(r"[^$'\"]* [^$'\"]*", scratch := given("local_directory") or ""):
            merged["local_directory"] = shlex.quote(scratch)
        self.cluster = _numbering(cluster_class)(**options | theirs | merged)

    def start(self, count: int) -> None:
        """Submit and cancel one job first. Dask would only log a refusal, and wait for ever."""
        cluster = self.cluster
        job = cluster.job_cls(
            cluster.scheduler_address, name="trial", **cluster.new_spec["options"]
        )
        cluster.sync(job.start)
        cluster.sync(job.close)
        # Unlike a fixed scale, this replaces the jobs that reach their wall time.
        cluster.adapt(minimum=count, maximum=count)

    def _has_left_the_queue(self, job_id: str) -> bool:
        command, gone = _QUERIES[self._kind]
        try:
            done = subprocess.run(
                [*command.split(), job_id], capture_output=True, text=True, timeout=60
            )
        except (OSError, subprocess.TimeoutExpired):
            return False
        return bool(re.search(gone, done.stdout + done.stderr))

    def _last_words(self, name: str) -> str:
        file = self._logs / f"{name}.log"
        if not file.exists():
            return (
                f"it left nothing in '{self._logs}', so it never ran or cannot write there; see "
                "the batch system's own output for it"
            )
        lines = [line.strip() for line in file.read_text(errors="replace").splitlines()]
        return f"'{file}' ends: {' / '.join([line for line in lines if line][-_LINES_SHOWN:])}"

    def watch(self) -> None:
        """Replace each job that has ended before it connected. Raise if no job gets through."""
        cluster = self.cluster
        # A job of several processes names them job1-0, job1-1 and so on.
        live = {
            str(worker.name).partition("-")[0]
            for worker in list(cluster.scheduler.workers.values())
        }
        if live - self._connected:
            self._connected |= live
            self._deaths = 0
        if must_ask := time.monotonic() - self._last_query > _SECONDS_BETWEEN_QUERIES:
            self._last_query = time.monotonic()
        for name, job in list(cluster.workers.items()):
            if name in self._connected or not job.job_id:
                continue
            if live and self._deaths >= _MOST_DEATHS_IN_A_ROW and not must_ask:
                break  # do not flood the queue with jobs that a bad node keeps taking
            has_ended = (self._logs / f"{name}.end").exists()
            if has_ended or (must_ask and self._has_left_the_queue(job.job_id)):
                self._deaths += 1
                death = f"job {job.job_id} ended before it connected; {self._last_words(name)}"
                if self._deaths >= _MOST_DEATHS_IN_A_ROW and not live:
                    raise InputError(f"execution.cluster: {death}")
                log.warning("Replacing a job: %s", death)
                cluster.sync(cluster.scale_down, [name])
