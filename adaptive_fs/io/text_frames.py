"""The frames of trajectories that are text: PDB, gro and Amber's mdcrd."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np

from adaptive_fs.io.frames import Frames, Unsound, cell_vectors

_GROMACS_TIME = re.compile(r"\bt=\s*(-?[0-9]+\.?[0-9]*)")


def _time(title: str) -> float:
    match = _GROMACS_TIME.search(title)
    return float(match[1]) if match else np.nan


def _columns(lines: Sequence[str], first: int, width: int) -> np.ndarray:
    places = range(first, first + 3 * width, width)
    if min(map(len, lines)) < places.stop:
        raise ValueError("a line is cut short")
    return np.array([[line[place : place + width] for place in places] for line in lines], float)


def _cell(numbers: Sequence[str | float]) -> np.ndarray:
    cell = np.array(numbers, float)
    return cell_vectors(cell[:3] / 10, cell[3:])


def pdb_frames(text: Iterable[str]) -> Iterator[Frames]:
    """A frame ends at ENDMDL, or at END as VMD writes it. Of alternate locations, the first."""
    atoms: list[str] = []
    located: dict[str, str] = {}
    box, time = None, np.nan
    for line in chain(text, ["END"]):
        record = line[:6].strip().upper()
        if record == "HETATM" or record.startswith("ATOM"):
            if line[16] == " " or located.setdefault(line[12:16] + line[21:27], line) is line:
                atoms.append(line)
        elif record == "CRYST1":
            box = _cell([line[a:b] for a, b in ((6, 15), (15, 24), (24, 33))] + line[33:54].split())
        elif record == "TITLE":
            time = _time(line)
        elif record in ("END", "ENDMDL", "MODEL") and atoms:
            yield Frames.one(_columns(atoms, 30, 8) / 10, box, time)
            atoms, located, time = [], {}, np.nan


def gro_frames(text: Iterable[str]) -> Iterator[Frames]:
    """The width of the coordinates is the distance between their decimal points."""
    lines = iter(text)
    for title in lines:
        if not (count := next((line for line in lines if line.strip()), "")):
            return
        *atoms, cell = islice(lines, int(count) + 1)
        point = atoms[0].index(".", 20)
        xyz = _columns(atoms, 20, atoms[0].index(".", point + 1) - point)
        numbers, box = np.array(cell.split(), float), np.zeros((3, 3))
        box.flat[[0, 4, 8, 1, 2, 3, 5, 6, 7][: len(numbers)]] = numbers
        yield Frames.one(xyz, box, _time(title))


def mdcrd_frames(
    text: Iterable[str], n_atoms: int, angles: Sequence[float] | None
) -> Iterator[Frames]:
    """The format states neither ``n_atoms`` nor, as a rule, the box's ``angles`` in degrees."""
    lines = (line.rstrip() for line in islice(text, 1, None) if line.strip())
    n_lines = -(-3 * n_atoms // 10)
    block = list(islice(lines, n_lines + 1))
    has_box = n_atoms > 2 and len(block) > n_lines and len(block[-1]) < 9 * 8
    while block:
        fields = "".join(block[:n_lines]).encode()
        if len(fields) != 3 * 8 * n_atoms:
            raise Unsound(f"is cut short, or does not have the topology's {n_atoms} atoms")
        box = None
        if has_box:
            cell = block[n_lines]
            numbers: list[str | float] = re.findall(r"[0-9]+\.[0-9]{1,3}", cell)
            if len(numbers) == 3 and angles is None:
                raise Unsound(
                    "holds a box's lengths, but neither it nor the topology states the angles "
                    "(name the prmtop with --top)"
                )
            box = _cell([*numbers, *(angles or ())][:6])
        yield Frames.one(np.frombuffer(fields, "S8").astype(float).reshape(-1, 3) / 10, box)
        block = block[n_lines + has_box :]
        block += islice(lines, n_lines + has_box - len(block))
