"""Writes surveyed runs into a campaign directory, as its first plans and segments."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from adaptive_fs.driver.walker import save_part
from adaptive_fs.engine.dynamics import Part
from adaptive_fs.errors import InputError
from adaptive_fs.external.reading import Chunk, read_chunks, rows_of
from adaptive_fs.external.survey import Survey, Timeline
from adaptive_fs.io.quarantine import Unsound
from adaptive_fs.molecules.whole import Unwrapper
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.feature_cache import FeatureCache
from adaptive_fs.store.files import new_folder
from adaptive_fs.store.plans import Plan, Schedule, commit_plan
from adaptive_fs.store.segments import part_folder, read_segment
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Features, Frame, SegmentId, Snapshot, Start

_LONGEST_BOND_NM = 0.35


def _chunks(timeline: Timeline) -> Iterator[Chunk]:
    """Yield the frames that were surveyed, and none that a running job has added since."""
    for piece, span in zip(timeline.run.pieces, timeline.spans, strict=False):
        first, chunks = 0, read_chunks(piece, span.stop)
        while first < span.stop:
            try:
                chunk = next(chunks)
            except (Unsound, StopIteration):
                raise InputError(f"'{piece}' changed while it was being read; try again") from None
            wanted = rows_of(chunk, slice(max(span.start - first, 0), None))
            first += len(chunk.xyz)
            if len(wanted.xyz):
                yield wanted


@dataclass(frozen=True)
class Transcriber:
    """Epochs and walkers are numbered afresh, without gaps; a start's notes keep the run's name."""

    survey: Survey
    directory: CampaignDirectory
    prepared: PreparedSystem
    interval: float
    whole_every: int

    def write(self, settings: dict[str, Any], feature_key: str) -> list[Plan]:
        timelines = list(self.survey.timelines.values())
        epochs = [list(lines) for _, lines in groupby(timelines, lambda line: line.id.epoch)]
        ids = {
            line.id: SegmentId(epoch, walker)
            for epoch, lines in enumerate(epochs, 1)
            for walker, line in enumerate(lines, 1)
        }
        features = self.survey.history(self.interval, self.prepared.temperature, {})
        arrays, cache = iter(features.arrays), FeatureCache(self.directory, feature_key)
        unwrapper = Unwrapper(self.prepared.atoms)
        steps = max(round(self.interval / self.prepared.timestep), 1)
        plans = []
        for epoch, lines in enumerate(epochs, 1):
            # Runs may differ in length, and a schedule holds one: the commonest.
            length = max(Counter(map(len, lines)).most_common(1)[0][0] - 1, 1)
            schedule = Schedule(steps, length, length, self.whole_every)
            starts = []
            for line in lines:
                origin = line.origin and Frame(ids[line.origin.segment], line.origin.frame)
                starts.append(Start(origin or 0, "imported", notes={"run": line.run.name}))
                self._write_segment(line, ids[line.id], starts[-1], schedule, unwrapper)
                segment = read_segment(self.directory, ids[line.id])
                cache.write(segment, Features(features.names, next(arrays)))
            plans.append(Plan(epoch, starts, schedule, settings, feature_key, epoch - 1))
            commit_plan(self.directory, plans[-1], {})
        return plans

    def _write_segment(
        self, line: Timeline, id: SegmentId, start: Start, schedule: Schedule, unwrapper: Unwrapper
    ) -> None:
        solvated, first = self.prepared.solvated, 0
        for number, chunk in enumerate(_chunks(line), 1):
            solute = self.survey.solute.trajectory(chunk.xyz, chunk.boxes)
            if number == 1 and line.borrowed:
                start_frame = self.survey.frame(Frame(line.id, 0))
                solute = start_frame.join(solute, check_topology=False)
            saved = range(first, first + len(solute))
            first, own = saved.stop, saved[-len(chunk.xyz) :]
            boxes = solute.unitcell_vectors
            whole: list[int] | None = [] if solvated else None
            xyz = np.empty((0, self.prepared.n_atoms, 3), np.float32)
            end = solute.xyz[-1]
            if solvated and chunk.xyz.shape[1] == self.prepared.n_atoms:
                whole = [f for f in own if (f and f % self.whole_every == 0) or f == own[-1]]
                xyz = np.array(chunk.xyz[[own.index(frame) for frame in whole]])
                for positions, frame in zip(xyz, whole, strict=True):
                    if boxes is not None:
                        positions[:] = unwrapper(
                            positions[None], boxes[[saved.index(frame)]], False
                        )[0]
                end = xyz[-1]
            if number == 1 and self.prepared.system_xml:
                self._check_bonds(line, end)
            part = Part(solute.xyz, boxes, xyz, Snapshot(end, None if boxes is None else boxes[-1]))
            with new_folder(part_folder(self.directory, id, number)) as folder:
                save_part(
                    folder,
                    saved,
                    part,
                    whole,
                    start,
                    schedule,
                    interval=self.interval,
                    is_last=first == len(line),
                    seconds=0.0,
                    platform="imported",
                )

    def _check_bonds(self, line: Timeline, positions: np.ndarray) -> None:
        """Refuse frames whose atoms are as many as the system's, but in another order."""
        is_whole = len(positions) == self.prepared.n_atoms
        atoms = self.prepared.atoms if is_whole else self.survey.solute.atoms
        lengths = np.linalg.norm(np.subtract(*positions[atoms.bonds.T]), axis=1)
        # Beads are bonded at greater lengths than atoms.
        lengths[(atoms.atom_number[atoms.bonds] == 0).any(axis=1)] = 0
        if lengths.max(initial=0) > _LONGEST_BOND_NM:
            first, second = map(atoms.label, atoms.bonds[lengths.argmax()])
            raise InputError(
                f"in run {line.run.name}, the bonded atoms {first} and {second} are "
                f"{lengths.max():.2f} nm apart; give [system] the files that made the runs"
            )
