"""The call for users who run the dynamics themselves."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import mdtraj as md
import numpy as np
from openmm import app

from adaptive_fs.config import ConfigLike, read_config
from adaptive_fs.errors import InputError
from adaptive_fs.executors.local import LocalPool
from adaptive_fs.external.adviser import Adviser, check_count, work_folder
from adaptive_fs.external.folders import trajectory_file
from adaptive_fs.external.reading import read_frame
from adaptive_fs.external.runs import Origin, Piece, Run
from adaptive_fs.external.setup import AnalysisSetup
from adaptive_fs.external.solute import Described, Solute
from adaptive_fs.molecules.boxes import reduce_box
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.options import FileFinder
from adaptive_fs.values import SegmentId

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class SuggestedStart:
    """Frame ``frame`` of ``trajectories[trajectory]``, and why it was chosen.

    ``positions`` is (atoms, 3) in nm, with any solvent. ``box`` holds three row vectors in the
    form that OpenMM takes, or is None. ``analysis`` is what the choice of all starts rested on.
    """

    name: str
    trajectory: int
    frame: int
    reason: str
    positions: np.ndarray = field(repr=False, compare=False)
    box: np.ndarray | None = field(repr=False, compare=False)
    analysis: dict[str, Any] = field(repr=False, compare=False)


def suggest_starts(
    trajectories: Sequence[md.Trajectory | PathLike],
    count: int,
    *,
    top: md.Topology | app.Topology | PathLike | None = None,
    origins: Sequence[SuggestedStart | None] | None = None,
    config: ConfigLike = None,
    solute: str | None = None,
    work: PathLike | None = None,
) -> list[SuggestedStart]:
    """Choose ``count`` starts from all the trajectories so far, in the order they were made.

    ``trajectories`` are mdtraj objects, or files whose atoms ``top`` describes. ``origins`` gives
    the start that each was run from, or None. ``config`` is a TOML file or its tables, and
    ``solute`` an mdtraj selection. The folder ``work`` keeps features, the selector's population
    and paid energies from one call to the next.

    >>> for start in suggest_starts(["a.xtc", "b.xtc"], 8, top="system.pdb"):  # doctest: +SKIP
    ...     context.setPositions(start.positions)
    """
    check_count(count)
    pieces = _pieces(trajectories)
    runs = _runs(pieces, [None] * len(pieces) if origins is None else origins)
    atoms = Solute.detect(_described(top, pieces), solute)
    with work_folder(None if work is None else Path(work)) as directory:
        stages = AnalysisSetup(*read_config(config, {}), directory)
        with LocalPool(stages.workers) as pool:
            adviser = Adviser(runs, atoms, stages, pool)
            answer = adviser.answer(int(count))
    for note in adviser.notes():
        log.warning("%s", note)
    starts, analysis = [], adviser.findings(answer)
    for start in answer.starts:
        place, frame = adviser.survey.timelines[SegmentId(*start["parent"])].place, start["frame"]
        positions, box, _ = read_frame(pieces[place], frame)
        if (box := atoms.believed(box)) is not None:
            box = reduce_box(box)
        said = start["name"], place, frame, start["reason"]
        starts.append(SuggestedStart(*said, positions.astype(float), box, analysis))
    return starts


def _pieces(trajectories: Sequence[md.Trajectory | PathLike]) -> list[Piece]:
    if isinstance(trajectories, md.Trajectory | str | os.PathLike):
        trajectories = [trajectories]
    pieces: list[Piece] = []
    for place, item in enumerate(trajectories):
        if not isinstance(item, md.Trajectory | str | os.PathLike):
            raise InputError(
                f"trajectory {place} is a {type(item).__name__}; give a file or an md.Trajectory"
            )
        pieces.append(item if isinstance(item, md.Trajectory) else trajectory_file(item))
    if not pieces:
        raise InputError("there are no trajectories; run some from your own structure first")
    return pieces


def _runs(pieces: Sequence[Piece], origins: Sequence[SuggestedStart | None]) -> list[Run]:
    if len(origins) != len(pieces):
        raise InputError(
            f"there are {len(origins)} origins for {len(pieces)} trajectories; give one for each, "
            "with None where it did not begin from a suggested start"
        )
    runs = []
    for place, (piece, start) in enumerate(zip(pieces, origins, strict=True)):
        if start is None:
            runs.append(Run.unfiltered(f"run{place}", [piece]))
        elif isinstance(start, SuggestedStart) and start.trajectory < place:
            origin = Origin(start.trajectory, 0, start.frame)
            runs.append(Run.unfiltered(start.name, [piece], origin))
        else:
            raise InputError(
                f"origin {place} is not a start from an earlier trajectory; keep the trajectories "
                "in order, and pass back the starts that were returned"
            )
    return runs


def _described(top: Any, pieces: Sequence[Piece]) -> Described:
    if isinstance(top, str | os.PathLike):
        return Described.read(FileFinder().find(os.fspath(top)))
    if isinstance(top, app.Topology):
        atoms = TopologyTable.from_openmm(top)
        return Described("top", atoms, np.full((top.getNumAtoms(), 3), np.nan))
    if isinstance(top, md.Topology):
        return Described.of("top", top)
    first = pieces[0]
    if top is not None or isinstance(first, Path) or first.topology is None or not len(first):
        raise InputError("the atoms are not described; give `top` a topology or its file")
    frame = read_frame(first, 0)
    return Described.of("top", first.topology)._replace(positions=frame.positions, box=frame.box)
