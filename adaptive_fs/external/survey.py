"""Turns runs into the segments of a History: pieces joined, and the parent's frame put first."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import mdtraj as md
import numpy as np

from adaptive_fs.analysis.features import FeatureArrays
from adaptive_fs.executors.local import LocalPool
from adaptive_fs.external.reading import read_frame
from adaptive_fs.external.runs import Run, parent_of
from adaptive_fs.external.scans import Scan, ScanCache, is_same_frame
from adaptive_fs.kinetics.sites import ligand_of
from adaptive_fs.molecules.ligands import binding_ligand
from adaptive_fs.store.status import format_time
from adaptive_fs.values import Features, Frame, History, Ligand, SegmentId, Start


@dataclass
class Timeline:
    """The frames of a run that make a segment. ``spans`` holds those taken from each piece.

    A segment begins with its start. ``borrowed`` is 1 where that is the frame ``origin`` of the
    parent, since the run's own files begin one interval later, and 0 otherwise.
    """

    id: SegmentId
    place: int
    run: Run
    entries: Sequence[Path]
    scans: Sequence[Scan]
    spans: list[range] = field(default_factory=list)
    landmarks: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    origin: Frame | None = None
    borrowed: int = 0

    def __len__(self) -> int:
        return self.borrowed + sum(map(len, self.spans))

    def frame_of(self, piece: int, index: int) -> int | None:
        """Return the segment's number for a frame of a piece, or None if it is not held."""
        if piece >= len(self.spans) or index >= self.spans[piece].stop:
            return None
        return self.borrowed + sum(map(len, self.spans[:piece])) + index - self.spans[piece].start

    def locate(self, frame: int) -> tuple[int, int]:
        """Return the piece and its frame, for a frame of the segment that is not borrowed."""
        rest = frame - self.borrowed
        for piece, span in enumerate(self.spans):
            if 0 <= rest < len(span):
                return piece, span[rest]
            rest -= len(span)
        raise IndexError(frame)


class Survey:
    """The usable frames of ``runs``. ``notes`` says what was left out, and why.

    ``read`` lists the pieces that were not in the cache, and ``pending`` the runs with no output.
    """

    def __init__(
        self, runs: Sequence[Run], numbers: Sequence[SegmentId], cache: ScanCache, pool: LocalPool
    ) -> None:
        self.solute = cache.solute
        self.timelines: dict[SegmentId, Timeline] = {}
        self.notes: list[str] = []
        self._cache = cache
        self._arrays = FeatureArrays(cache.recipe)
        pieces = [piece for run in runs for piece in run.pieces]
        entries = [cache.entry(piece) for piece in pieces]
        scans, self.read = cache.scan(pieces, entries, pool)
        ends = np.cumsum([len(run.pieces) for run in runs]).tolist()
        # In this order a parent comes before its children.
        for place in sorted(range(len(runs)), key=numbers.__getitem__):
            own = slice(ends[place] - len(runs[place].pieces), ends[place])
            timeline = Timeline(numbers[place], place, runs[place], entries[own], scans[own])
            self._join_pieces(timeline)
            if timeline.spans:
                self._find_start(timeline, numbers)
                self.timelines[timeline.id] = timeline
                self._arrays.append(timeline.run.name, partial(self._features, timeline))
        self.pending = [run.name for run in runs if not run.pieces]

    def _join_pieces(self, timeline: Timeline) -> None:
        run, marks = timeline.run, list[np.ndarray]()
        for piece, entry, scan in zip(run.pieces, timeline.entries, timeline.scans, strict=True):
            if scan.n_frames:
                found = self._cache.read(piece, entry)[1][: scan.n_frames]
                # Some engines repeat the frame that they restart from.
                repeats = bool(marks) and is_same_frame(marks[-1][-1], found[0])
                timeline.spans.append(range(repeats, scan.n_frames))
                marks += [found[repeats:]] if scan.n_frames > repeats else []
            if scan.fault:  # whatever follows would come after a gap
                what = f"'{piece.name}'" if isinstance(piece, Path) else "it"
                kept = f"its first {len(timeline)} frames are used" if marks else "it is left out"
                self.notes.append(f"Run {run.name}: {what} {scan.fault}, so {kept}.")
                break
        if marks:
            timeline.landmarks = np.concatenate(marks)

    def _find_start(self, timeline: Timeline, numbers: Sequence[SegmentId]) -> None:
        run, origin = timeline.run, timeline.run.origin
        parent = self.timelines.get(numbers[origin.run]) if origin else None
        if origin and parent and parent.id.epoch < timeline.id.epoch:
            frame = parent.frame_of(origin.piece, origin.frame)
            if frame is not None:
                timeline.origin = Frame(parent.id, frame)
                start = parent.landmarks[frame]
                if not is_same_frame(start, timeline.landmarks[0]):
                    timeline.borrowed = 1
                    timeline.landmarks = np.vstack([start, timeline.landmarks])
                return
        if origin or parent_of(run.name):
            self.notes.append(f"Run {run.name}: its parent's frame is missing, so it stands alone.")

    def _features(self, timeline: Timeline) -> Features:
        spans = [(timeline, piece, span) for piece, span in enumerate(timeline.spans)]
        if timeline.borrowed:
            parent, piece, index = self.locate(Frame(timeline.id, 0))
            spans.insert(0, (parent, piece, range(index, index + 1)))
        blocks = []
        for owner, piece, span in spans:
            (names, values), _ = self._cache.read(owner.run.pieces[piece], owner.entries[piece])
            blocks.append(values[span.start : span.stop])
        return Features(names, np.concatenate(blocks))

    def locate(self, frame: Frame) -> tuple[Timeline, int, int]:
        """Return the run whose files hold ``frame``, the piece, and the frame in that piece."""
        timeline = self.timelines[frame.segment]
        if timeline.origin and frame.frame < timeline.borrowed:
            return self.locate(timeline.origin)
        return timeline, *timeline.locate(frame.frame)

    def frame(self, frame: Frame) -> md.Trajectory:
        timeline, piece, index = self.locate(frame)
        return self.solute.of_frame(read_frame(timeline.run.pieces[piece], index))

    def load(self, frames: Sequence[Frame]) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the (frames, solute atoms, 3) coordinates of ``frames``, and their boxes."""
        found = [self.frame(frame) for frame in frames]
        boxes = [one.unitcell_vectors for one in found]
        periodic = all(box is not None for box in boxes)
        return np.concatenate([one.xyz for one in found]), np.concatenate(
            boxes
        ) if periodic else None

    def scans(self) -> Iterator[Scan]:
        for timeline in self.timelines.values():
            yield from timeline.scans[: len(timeline.spans)]

    def stored_intervals(self) -> list[float]:
        """Return the times between frames that the files state, in ps, the commonest first."""
        stated = Counter(scan.interval for scan in self.scans() if scan.interval)
        return [interval for interval, _ in stated.most_common()]

    def describe_intervals(self) -> str:
        return " or ".join(map(format_time, self.stored_intervals()[:3]))

    def history(
        self, frame_interval: float, temperature: float, suggested: Mapping[str, Start]
    ) -> History:
        """``suggested`` gives, by a run's name, what the seeder said when it chose the start."""
        starts = []
        for timeline in self.timelines.values():
            said = suggested.get(timeline.run.name) if timeline.origin else None
            starts.append(replace(said or Start(0, "imported"), origin=timeline.origin or 0))
        return History(
            names=list(self._arrays.names),
            segments=list(self.timelines),
            starts=starts,
            arrays=self._arrays.view(),
            startable=[np.arange(line.borrowed, len(line)) for line in self.timelines.values()],
            frame_interval=frame_interval,
            temperature=temperature,
            ligand=self._ligand(),
        )

    def _ligand(self) -> Ligand | None:
        """Take the bulk from the newest run, so that no old file is opened again."""
        if binding_ligand(self.solute.topology) is None:
            return None
        newest = self.timelines[max(self.timelines)]
        return ligand_of(self.frame(Frame(newest.id, len(newest) - 1)))
