"""Finds every damaged file of a campaign, and restores it or sets it aside. Nothing is deleted."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from adaptive_fs.config import Config
from adaptive_fs.driver.setup import PHYSICS, prepare_in_worker
from adaptive_fs.driver.walker import Walker
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.errors import AdaptiveFSError, DamagedFile
from adaptive_fs.executors.local import LocalPool
from adaptive_fs.options import validate
from adaptive_fs.store import inputs, plans, resealing, segments
from adaptive_fs.store.directory import CampaignDirectory, numbered
from adaptive_fs.store.files import UNFINISHED, Committed, checksum, new_file
from adaptive_fs.store.plans import Plan, Schedule
from adaptive_fs.store.segments import SavedPart, Segment
from adaptive_fs.store.state import read_state
from adaptive_fs.store.system import SOLUTE_PDB, PreparedSystem
from adaptive_fs.values import SegmentId, Start


def _is_intact(folder: Path) -> bool:
    try:
        Committed(folder).verify()
    except DamagedFile:
        return False
    return True


def _read_system(files: Committed) -> None:
    PreparedSystem.load(files)
    files.file(PHYSICS), files.file(SOLUTE_PDB)


def _read_plan(directory: CampaignDirectory, epoch: int, files: Committed) -> None:
    plans.read_plan(directory, epoch), read_state(files), files.file("energies.json")


def _rerun_part(walker: Walker, number: int, earlier: Segment, folder: Path) -> None:
    snapshot = walker.snapshot_before(number, earlier)
    if snapshot is not None:
        walker.write_part(folder, number, snapshot)


def _is_same_record(old: Path, new: Path) -> bool:
    try:
        first, second = (json.loads(file.read_bytes()) | {"seconds": 0} for file in (old, new))
    except (FileNotFoundError, ValueError, TypeError):
        return False
    return first == second


def repair(directory: CampaignDirectory) -> list[str]:
    """Mend the campaign so that it opens and resumes. Return a line for each thing done."""
    if not directory.system.is_dir():
        CampaignDirectory.open(directory.root)
    with directory.locked(), LocalPool(1) as pool:
        directory.sweep()
        return list(_Repair(directory, pool).run())


class _Repair:
    def __init__(self, directory: CampaignDirectory, pool: LocalPool) -> None:
        self._directory = directory
        self._pool = pool
        self._last_run: dict[str, Any] = {}
        self._lost_data = False

    def run(self) -> Iterator[str]:
        directory = self._directory
        yield from self._mend_small_files()
        yield from self._reseal(directory.system, _read_system)
        for epoch in numbered(directory.epochs):
            yield from self._reseal(directory.plan(epoch), partial(_read_plan, directory, epoch))
        if not _is_intact(directory.system):
            if not self._restore_system():
                raise DamagedFile(
                    f"'{directory.system}' is damaged and cannot be rebuilt exactly; "
                    "copy that folder back from a backup or a fork"
                )
            yield "Rebuilt the system from its input files, exactly."
        yield from self._mend_equilibration()
        last = directory.last_epoch()
        if last and not directory.has_started(last) and not _is_intact(directory.plan(last)):
            plans.withdraw_unstarted_plans(directory)
            yield f"Set aside the damaged plan of epoch {last}; the next run makes it again."
        found: list[Plan] = []
        for epoch in range(1, directory.last_epoch() + 1):
            if not _is_intact(directory.plan(epoch)):
                self._rebuild_plan(epoch, found[-1] if found else None)
                yield f"Rebuilt the plan of epoch {epoch} from what was left of it."
            found.append(plans.read_plan(directory, epoch))
        for plan in found:
            for segment in plan.segments:
                yield from self._mend_segment(plan, segment, plan.epoch <= found[-1].inputs_through)
        if self._lost_data:  # they may start from frames that are gone
            plans.withdraw_unstarted_plans(directory)

    def _mend_small_files(self) -> Iterator[str]:
        directory = self._directory
        try:
            is_marked = directory.exists()
        except DamagedFile:
            is_marked = False
        if not is_marked:
            directory.write_marker()
            yield f"Rewrote {directory.marker.name}."
        try:
            self._last_run = directory.read_last_run()
        except DamagedFile:
            directory.set_aside(directory.last_run)
            yield f"Set aside {directory.last_run.name}; the next run chooses its platform anew."
        for copy in sorted(directory.inputs.glob("*/*")):
            if not inputs.is_intact(copy):
                directory.set_aside(copy)
                yield f"Set aside the altered copy of {copy.name}; a run with the config renews it."

    def _reseal(self, folder: Path, read: Callable[[Committed], object]) -> Iterator[str]:
        if resealing.reseal(self._directory, folder, read):
            name = folder.relative_to(self._directory.root)
            yield f"Gave {name} new checksums; its files read back whole."

    def _mend_equilibration(self) -> Iterator[str]:
        for part in sorted(self._directory.equilibration.glob("structure-*/part-*")):
            yield from self._reseal(part, lambda f: (f.file(segments.END), f.file(segments.RECORD)))
        for folder in sorted(self._directory.equilibration.glob("structure-*")):
            # Only the last part is ever read.
            for part in sorted(folder.glob("part-*"), reverse=True):
                if _is_intact(part):
                    break
                self._directory.set_aside(part)
                yield f"Set aside {part.name} of the equilibration of {folder.name}."

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        """Yield a folder in which to make files again, which is allowed to fail."""
        with (
            tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=self._directory.root) as scratch,
            suppress(AdaptiveFSError, FileNotFoundError),
        ):
            yield Path(scratch)

    def _put_back(self, folder: Path, made_again: Path, wanted: dict[str, str]) -> None:
        """Replace each file that lacks its ``wanted`` checksum by a new one that has it."""
        for name, digest in wanted.items():
            old, new = folder / name, made_again / name
            is_damaged = not old.exists() or checksum(old) != digest
            if is_damaged and new.exists() and checksum(new) == digest:
                if old.exists():
                    self._directory.set_aside(old)
                with new_file(old) as replacement:
                    shutil.copyfile(new, replacement)

    def _restore_system(self) -> bool:
        directory = self._directory
        with self._scratch() as scratch:
            committed = Committed(directory.system)
            founded = committed.json(PHYSICS)
            files = inputs.lay_out(directory, founded.get("included", []), scratch / "inputs")
            table = {key: founded[key] for key in founded if key in Config.model_fields}
            config = validate(Config, table, files=files)
            prepare_in_worker(config, founded.get("n_starts")).save(scratch)
            self._put_back(directory.system, scratch, committed.checksums)
        return _is_intact(directory.system)

    def _rebuild_plan(self, epoch: int, previous: Plan | None) -> None:
        """Commit a new plan folder. Providers go on from the last state that is intact."""
        directory = self._directory
        try:
            plan = plans.read_plan(directory, epoch)
        except DamagedFile:
            plan = self._plan_from_parts(epoch, previous)
        state, energies = {}, []
        for source in (epoch - 1, epoch):
            with suppress(DamagedFile):
                state = read_state(Committed(directory.plan(source)))
        with suppress(DamagedFile):
            energies = Committed(directory.plan(epoch)).json("energies.json")
        if directory.plan(epoch).exists():
            directory.set_aside(directory.plan(epoch))
        plans.commit_plan(directory, plan, state, energies)

    def _plan_from_parts(self, epoch: int, previous: Plan | None) -> Plan:
        directory = self._directory
        starts, schedule = [], previous.schedule if previous else Schedule(1, 1, 1, 1)
        for walker in range(1, max(numbered(directory.epoch(epoch), "walker-"), default=1) + 1):
            segment = SegmentId(epoch, walker)
            try:
                part = Committed(segments.part_folder(directory, segment, 1))
                record = part.json(segments.RECORD)
            except DamagedFile:
                segments.close_segment(directory, segment, 0, "it was lost, with its plan")
                self._lost_data = True
                starts.append(Start(0, "unknown"))
            else:
                starts.append(plans.start_from_json(record["start"]))
                if starts[-1].length is None:
                    schedule = Schedule(**record["schedule"])
        if previous:
            lookahead = previous.settings["sampling"]["lookahead"]
            through = max(epoch - 1 - lookahead, previous.inputs_through)
            known = replace(previous, epoch=epoch, starts=starts, schedule=schedule)
            return replace(known, inputs_through=through, summary={}, seconds=0.0)
        if "settings" not in self._last_run:
            raise DamagedFile(f"too little is left to rebuild '{directory.plan(epoch)}'")
        return Plan(epoch, starts, schedule, self._last_run["settings"], feature_key="rebuilt")

    def _mend_segment(self, plan: Plan, segment: SegmentId, was_analysed: bool) -> Iterator[str]:
        directory = self._directory
        folder = directory.segment(segment)
        for record in sorted([*folder.glob("failure-*"), *folder.glob(segments.CLOSED)]):
            yield from self._reseal(record, lambda files: None)
            if not _is_intact(record):
                directory.set_aside(record)
                yield f"Set aside the damaged record {record.name} of {segment}."
        n_parts = max(numbered(folder, "part-"), default=0)
        paths = [segments.part_folder(directory, segment, n + 1) for n in range(n_parts)]
        kept: list[SavedPart] = []
        for path in paths:
            if _is_intact(path):
                pass
            elif self._run_again(plan, Segment(segment, tuple(kept), None), path):
                yield f"Ran {path.name} of {segment} again, and got the same files."
            elif resealing.reseal(directory, path, resealing.read_part):
                yield f"Gave {path.name} of {segment} new checksums; its files read back whole."
            elif self._drop_checkpoint(path):
                yield f"Set aside the checkpoint of {path.name} of {segment}; its frames are kept."
            else:
                break
            kept.append(SavedPart.read(path))
        if len(kept) == n_parts:
            with suppress(DamagedFile):
                if segments.read_segment(directory, segment).has_ended or not was_analysed:
                    return

        if (folder / segments.CLOSED).exists():
            directory.set_aside(folder / segments.CLOSED)
        if was_analysed:
            # A new run would give other frames than those that later walkers started from.
            segments.close_segment(directory, segment, len(kept), "its files were damaged")
            self._lost_data = True
            frames = kept[-1].frames.stop if kept else 0
            yield f"Set aside {segment} from frame {frames} on; analysis goes on without it."
        else:
            yield f"Set aside the damaged end of {segment}; the next run simulates it again."
        for path in reversed(paths[len(kept) :]):
            if path.exists():
                directory.set_aside(path)

    def _drop_checkpoint(self, part: Path) -> bool:
        """If only its end state is damaged, keep the part: its last frame can stand in for that."""
        try:
            files = Committed(part)
            files.checksums.pop(segments.END, None)
            files.verify()
        except DamagedFile:
            return False
        resealing.replace_checksums(self._directory, part, files.checksums)
        if (part / segments.END).exists():
            self._directory.set_aside(part / segments.END)
        return True

    def _run_again(self, plan: Plan, intact: Segment, path: Path) -> bool:
        """Try to restore a part by running it again, where the platform repeats exactly."""
        if "platform" not in self._last_run:
            return False
        platform = PlatformChoice(**self._last_run["platform"]["choice"])
        if platform.name not in ("Reference", "CPU") or platform.threads != 1:
            return False
        walker = Walker.of(self._directory, plan, intact.id, platform)
        number = len(intact.parts) + 1
        with self._scratch() as new:
            self._pool.submit(_rerun_part, walker, number, intact, new).result()
            made = {file.name: checksum(file) for file in sorted(new.iterdir())}
            found = {name: checksum(path / name) for name in made if (path / name).is_file()}
            recorded = {}
            with suppress(DamagedFile):
                recorded = Committed(path).checksums
            # One file of coordinates that is as before shows that the dynamics has repeated.
            witnesses = made.keys() & {segments.END, *segments.UNBIASED, *segments.BIASED}
            if any(made[name] in (found.get(name), recorded.get(name)) for name in witnesses):
                if _is_same_record(path / segments.RECORD, new / segments.RECORD):
                    made[segments.RECORD] = found[segments.RECORD]
                self._put_back(path, new, made)
                if made != recorded:
                    resealing.replace_checksums(self._directory, path, made)
        return _is_intact(path)
