"""Branches a campaign into a new directory, leaving the original as it is."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from adaptive_fs.errors import InputError
from adaptive_fs.randomness import new_root_seed
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.files import UNFINISHED, Committed
from adaptive_fs.store.plans import read_plans, run_settings
from adaptive_fs.store.segments import read_segments
from adaptive_fs.store.status import read_status


def _copy(path: Path, twin: Path) -> None:
    """Copy what is committed, without its permissions: the source may be a read-only archive."""
    if path.is_dir():
        twin.mkdir(parents=True)
        for entry in path.iterdir():
            if not entry.name.startswith(UNFINISHED):
                _copy(entry, twin / entry.name)
    elif path.exists():
        shutil.copyfile(path, twin)


def fork(
    source: CampaignDirectory,
    target: CampaignDirectory,
    epoch: int | None = None,
    same_seed: bool = False,
) -> int:
    """Copy epochs 1 to ``epoch`` (by default, all that are done), and return that number.

    The source may be running. Files are copied, not linked, so that harm to one campaign cannot
    reach the other. The fork draws a random seed of its own, unless it keeps the ``same_seed``.
    """
    status = read_status(source)
    done = status["epochs_done"]
    epoch = done if epoch is None else epoch
    if not 0 <= epoch <= done:
        raise InputError(f"cannot fork at epoch {epoch}: {done} are done, so choose 0 to {done}")
    if target.root.exists() and (target.root.is_file() or any(target.root.iterdir())):
        raise InputError(f"'{target.root}' already exists; name a new folder")
    if target.root.resolve().is_relative_to(source.root.resolve()):
        raise InputError(f"'{target.root}' lies inside the campaign; name a folder outside it")

    plans = [plan for plan in read_plans(source) if plan.inputs_through <= epoch]
    paths = [source.marker, source.system, source.equilibration, source.inputs, source.energies]
    paths += [source.epoch(plan.epoch) for plan in plans[:epoch]]
    paths += [source.plan(plan.epoch) for plan in plans[epoch:]]
    if plans:
        cache = source.cache / plans[-1].feature_key
        paths += [cache / source.epoch(plan.epoch).name for plan in plans[:epoch]]
    for folder in [source.system, *(source.plan(plan.epoch) for plan in plans)]:
        Committed(folder).verify()
    for segment in read_segments(source, plans[:epoch]):
        segment.verify()

    last_run: dict[str, Any] = source.read_last_run() | {"stopped": None}
    if plans:  # the settings of that time, not those that the source has since moved on to
        latest = last_run.get("settings", {})
        then = run_settings(plans[-1].settings, status["epochs"], latest.get("execution", {}))
        # A plan spells these out, and the fork would take them for the user's own wish.
        for key in ("frame_interval", "whole_interval"):
            if latest and not latest.get("sampling", {}).get(key):
                then["sampling"][key] = None
        last_run["settings"] = then
    last_run["source_seed"] = None
    if not same_seed and (settings := last_run.get("settings")):
        last_run["source_seed"] = settings["random_seed"]
        settings["random_seed"] = new_root_seed()

    target.root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=target.root.parent) as scratch:
        copy = CampaignDirectory(Path(scratch) / target.root.name)
        copy.root.mkdir()
        for path in paths:
            _copy(path, copy.root / path.relative_to(source.root))
        copy.update_last_run(**last_run)
        copy.root.rename(target.root)
    return epoch
