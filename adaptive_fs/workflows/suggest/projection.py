"""The features that suit a folder's runs, for a program that builds its own model on them."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from adaptive_fs.analysis.features import FeatureRecipe
from adaptive_fs.analysis.solute import Residue, Solute, read_solute
from adaptive_fs.config import ConfigLike, read_config
from adaptive_fs.errors import InputError, TooFewData
from adaptive_fs.io.folders import HtmdFolders, read_htmd, read_source
from adaptive_fs.io.frames import Frames, Unsound
from adaptive_fs.molecules.boxes import as_box
from adaptive_fs.values import Features
from adaptive_fs.workflows.setup import AnalysisSetup
from adaptive_fs.workflows.suggest.adviser import WORK, Adviser, work_folder

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class ChosenFeatures:
    """The ``names`` that were chosen for the ``question``. It can be pickled.

    Both are None while there are no frames to choose from; all candidates are then computed.
    """

    names: list[str] | None
    question: str | None
    _solute: Solute = field(repr=False)
    _recipe: FeatureRecipe = field(repr=False)

    def compute(
        self,
        xyz: np.ndarray,
        boxes: np.ndarray | None = None,
        residues: Sequence[Residue] | None = None,
    ) -> Features:
        """Return the features' names and their (frames, features) values.

        Args:
            xyz: (frames, atoms, 3) in nm, wrapped or not: the whole system, or the solute.
            boxes: (frames, 3, 3) row vectors in nm, or None.
            residues: For any other atoms, each residue's (name, number, count of atoms), in order.
        """
        solute, xyz = self._solute, np.asarray(xyz, np.float32)
        if residues is not None:
            if (atoms := solute.places_among(residues)) is None:
                raise InputError(
                    "the molecule lacks atoms that the features were chosen from; keep them, or "
                    "pass `solute` a selection of those that it has"
                )
            xyz = xyz[:, atoms]
        has_box = boxes is not None and len(boxes) and as_box(boxes[0]) is not None
        frames = Frames(xyz, boxes if has_box else None, np.zeros(len(xyz)))
        try:
            trajectory = solute.trajectory(frames, solute.is_periodic_in(frames))
            n_sound, fault = solute.count_fitting(trajectory, is_first=True)
            if not n_sound:
                raise Unsound(fault)
        except Unsound as misfit:
            raise InputError(f"the molecule {misfit}; give the atoms of the runs") from None
        names, values = self._recipe.featurize(trajectory)
        column = {name: place for place, name in enumerate(names)}
        return Features(self.names or names, values[:, [column[n] for n in self.names or names]])


def choose_features(
    runs: PathLike | HtmdFolders,
    config: ConfigLike = None,
    *,
    top: PathLike | None = None,
    solute: str | None = None,
    work: PathLike | None = None,
    ignore_times: bool = False,
) -> ChosenFeatures:
    """Select features from the runs so far, going on from the previous call's choice.

    Args:
        runs: A folder as ``adaptive-fs suggest`` takes it, or HTMD's folders wherever they are.
        config: A TOML file, or its tables. It may state the question.
        top: The topology, if there is not just one beside the runs.
        solute: An mdtraj selection of the atoms to analyse; by default, all but solvent.
        work: The folder that keeps features and state; by default ``.adaptive-fs`` by the runs.
        ignore_times: Take the times in the files to be wrong, and all frames to be evenly spaced.
    """
    table, base = read_config(config, {})
    table.pop("energy", None)  # energies steer starts, which the caller chooses
    root = runs.input.parent if isinstance(runs, HtmdFolders) else Path(runs)
    file = None if top is None else Path(top)
    source = read_htmd(runs, file) if isinstance(runs, HtmdFolders) else read_source([root], file)
    with work_folder(Path(work or root / WORK)) as directory:
        stages = AnalysisSetup(table, base, directory)
        atoms, reader = read_solute(source.topologies, stages.selection(solute), source.pieces)
        summary = {}
        with stages.pool() as pool, suppress(TooFewData):
            adviser = Adviser(source, atoms, reader, stages, pool, ignore_times)
            summary = adviser.advise(1).summary
            adviser.log(summary)
        recipe = stages.recipe_for(atoms.topology)
    return ChosenFeatures(summary.get("features"), summary.get("question"), atoms, recipe)
