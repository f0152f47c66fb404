"""The record of a segment: its committed parts, its failures, and whether it has ended."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from adaptive_fs.store.directory import CampaignDirectory, numbered
from adaptive_fs.store.files import Committed, damaged, new_folder, write_json
from adaptive_fs.store.plans import Plan
from adaptive_fs.values import SegmentId

PROBE = "probe.npy"
IMAGES = "images.npz"
END = "end.npz"
RECORD = "part.json"
CLOSED = "closed"
BLEW_UP = "it blew up"


class FrameFiles(NamedTuple):
    """The names of a part's files of the solute, and of all atoms."""

    solute: str
    whole: str


# No pattern that is meant for the one kind matches the other.
UNBIASED, BIASED = FrameFiles("solute.trr", "whole.trr"), FrameFiles("biased.trr", "biased-all.trr")


@dataclass(frozen=True)
class SavedPart:
    """A committed stretch of a segment. Frames are numbered as in the segment.

    ``whole_frames`` lists those in the whole-system file, and is None where the solute is the
    whole system. ``seconds`` is the wall time that its dynamics took.
    """

    files: Committed
    frames: range
    whole_frames: list[int] | None
    is_last: bool
    seconds: float
    names: FrameFiles

    @classmethod
    def read(cls, folder: Path) -> "SavedPart":
        files = Committed(folder)
        record = files.json(RECORD)
        frames = range(record["first_frame"], record["first_frame"] + record["n_frames"])
        names = BIASED if record["start"].get("bias") else UNBIASED
        whole_frames, is_last, seconds = (record[k] for k in ("whole_frames", "is_last", "seconds"))
        return cls(files, frames, whole_frames, is_last, seconds, names)


@dataclass(frozen=True)
class Segment:
    """What is committed of one walker's run. ``closed`` says why it ended early, if it did."""

    id: SegmentId
    parts: tuple[SavedPart, ...]
    closed: str | None

    @property
    def has_ended(self) -> bool:
        return self.closed is not None or (bool(self.parts) and self.parts[-1].is_last)

    @property
    def n_frames(self) -> int:
        return self.parts[-1].frames.stop if self.parts else 0

    @property
    def startable(self) -> list[int]:
        return [
            frame
            for part in self.parts
            for frame in (part.frames if part.whole_frames is None else part.whole_frames)
        ]

    @property
    def digest(self) -> str:
        """A short name for the segment's coordinates, which changes if they do."""
        sums = "".join(part.files.checksums.get(part.names.solute, "") for part in self.parts)
        return hashlib.sha256(sums.encode()).hexdigest()[:12]

    def verify(self) -> None:
        for part in self.parts:
            part.files.verify()


def part_folder(directory: CampaignDirectory, segment: SegmentId, number: int) -> Path:
    return directory.segment(segment) / f"part-{number:03d}"


def read_segment(directory: CampaignDirectory, segment: SegmentId) -> Segment:
    folder = directory.segment(segment)
    n_parts = max(numbered(folder, "part-"), default=0)
    parts = tuple(SavedPart.read(part_folder(directory, segment, n + 1)) for n in range(n_parts))
    if not (folder / CLOSED).exists():
        return Segment(segment, parts, None)
    closed = Committed(folder / CLOSED).json("closed.json")
    if len(parts) < closed["n_parts"]:
        raise damaged(part_folder(directory, segment, len(parts) + 1), "is missing")
    return Segment(segment, parts, closed["reason"])


def read_segments(directory: CampaignDirectory, plans: list[Plan]) -> list[Segment]:
    """Read every segment of ``plans``, and notice one that has vanished since it was analysed."""
    segments = [read_segment(directory, segment) for plan in plans for segment in plan.segments]
    analysed = plans[-1].inputs_through if plans else 0
    for segment in segments:
        if segment.id.epoch <= analysed and not segment.has_ended:
            raise damaged(part_folder(directory, segment.id, len(segment.parts) + 1), "is missing")
    return segments


def close_segment(
    directory: CampaignDirectory, segment: SegmentId, n_parts: int, reason: str
) -> None:
    """End a segment early. Its first ``n_parts`` parts stay part of the campaign."""
    with new_folder(directory.segment(segment) / CLOSED) as folder:
        write_json(folder / "closed.json", {"reason": reason, "n_parts": n_parts})


def times_reopened(directory: CampaignDirectory, segment: SegmentId) -> int:
    return len(numbered(directory.segment(segment), "reopened-"))


def reopen_segment(directory: CampaignDirectory, segment: SegmentId) -> None:
    """Give a segment more attempts. Its failures stay, so that their seeds are not reused."""
    folder = directory.segment(segment)
    (folder / CLOSED).rename(folder / f"reopened-{times_reopened(directory, segment) + 1}")


def failure_file(directory: CampaignDirectory, segment: SegmentId, part: int, attempt: int) -> Path:
    return directory.segment(segment) / f"failure-{part:03d}-{attempt}" / "diagnostic.json"


def commit_failure(file: Path, diagnostic: dict[str, Any]) -> None:
    with new_folder(file.parent) as folder:
        write_json(folder / file.name, diagnostic)
