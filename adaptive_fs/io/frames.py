"""What every reader of trajectories gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from mdtraj.utils import lengths_and_angles_to_box_vectors

from adaptive_fs.errors import InputError


class Unsound(Exception):
    """The rest of a trajectory cannot be used. The message goes after the file's name."""

    def as_error(self, file: object, frame: int) -> InputError:
        """Return the error for a command that takes a file whole or not at all."""
        mend = "cut it before that frame" if frame else "mend it or the topology"
        return InputError(
            f"cannot read '{file}', frame {frame}: it {self}; {mend}, or leave it out"
        )


class Frames(NamedTuple):
    """Consecutive frames.

    ``xyz`` is (frames, atoms, 3) in nm. ``boxes`` is (frames, 3, 3) row vectors in nm, or None.
    ``times`` is (frames,) in ps as the file states them, and NaN where it states none.
    """

    xyz: np.ndarray
    boxes: np.ndarray | None
    times: np.ndarray

    @classmethod
    def one(cls, xyz: np.ndarray, box: np.ndarray | None, time: float = np.nan) -> "Frames":
        boxes = None if box is None else box[None]
        return cls(np.asarray(xyz, np.float32)[None], boxes, np.array([time]))

    @classmethod
    def joined(cls, blocks: Sequence["Frames"]) -> "Frames":
        xyz, boxes, times = zip(*blocks, strict=True)
        joined = None if boxes[0] is None else np.concatenate(boxes)
        return cls(np.concatenate(xyz), joined, np.concatenate(times, dtype=float))

    def rows(self, rows: slice | np.ndarray) -> "Frames":
        boxes = None if self.boxes is None else self.boxes[rows]
        return Frames(self.xyz[rows], boxes, self.times[rows])


def cell_vectors(lengths: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return the (..., 3, 3) row vectors of cells with (..., 3) lengths and angles."""
    with np.errstate(all="ignore"):  # a cell of zeros stands for none
        vectors = lengths_and_angles_to_box_vectors(*np.transpose(lengths), *np.transpose(degrees))
    return np.nan_to_num(np.stack(vectors, axis=-2))
