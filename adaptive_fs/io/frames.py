"""What every reader of trajectories gives."""

from collections.abc import Sequence
from typing import NamedTuple

import mdtraj as md
import numpy as np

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
        """Return one frame, of (atoms, 3) positions and a (3, 3) box in nm."""
        boxes = None if box is None else box[None]
        return cls(np.asarray(xyz, np.float32)[None], boxes, np.array([time]))

    @classmethod
    def joined(cls, blocks: Sequence["Frames"]) -> "Frames":
        """Return ``blocks`` end to end. They must all have boxes, or all have none."""
        xyz, boxes, times = zip(*blocks, strict=True)
        joined = None if boxes[0] is None else np.concatenate(boxes)
        return cls(np.concatenate(xyz), joined, np.concatenate(times, dtype=float))

    def rows(self, rows: slice | np.ndarray) -> "Frames":
        boxes = None if self.boxes is None else self.boxes[rows]
        return Frames(self.xyz[rows], boxes, self.times[rows])


def cell_vectors(lengths: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    """Return the (..., 3, 3) row vectors of cells with (..., 3) lengths and angles."""
    a, b, c = np.moveaxis(np.asarray(lengths, float), -1, 0)
    alpha, beta, gamma = np.moveaxis(np.cos(np.radians(degrees, dtype=float)).round(9), -1, 0)
    with np.errstate(all="ignore"):  # a cell of zeros stands for none
        sine = np.sqrt(1 - gamma**2)
        tilt = (alpha - beta * gamma) / sine
        height = np.sqrt(1 - beta**2 - tilt**2)
        rows = [a, 0 * a, 0 * a, b * gamma, b * sine, 0 * b, c * beta, c * tilt, c * height]
    return np.nan_to_num(np.stack(rows, axis=-1)).reshape(*np.shape(a), 3, 3)


class QuickTrajectory(md.Trajectory):
    """Spares mdtraj's check of every cell at every use, which costs more than most features."""

    @property
    def unitcell_vectors(self) -> np.ndarray | None:
        if self.unitcell_lengths is None or self.unitcell_angles is None:
            return None
        return cell_vectors(self.unitcell_lengths, self.unitcell_angles).astype(np.float32)

    @unitcell_vectors.setter
    def unitcell_vectors(self, boxes: np.ndarray | None) -> None:
        self.unitcell_lengths = self.unitcell_angles = None
        if boxes is not None:
            self.unitcell_lengths = lengths = np.linalg.norm(boxes, axis=2)
            units = boxes / lengths[:, :, None]
            cosines = (units[:, [1, 2, 0]] * units[:, [2, 0, 1]]).sum(axis=2)
            self.unitcell_angles = np.degrees(np.arccos(cosines))
