"""Gives an HTMD ``AdaptiveMD`` a projection whose features are chosen afresh in every epoch.

This has not been run against HTMD itself; the README lists the calls that it rests on.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from mdtraj.utils import lengths_and_angles_to_box_vectors

from adaptive_fs.analysis.features import FeatureRecipe, build_featurizers, featurize
from adaptive_fs.config import ConfigLike, read_config
from adaptive_fs.errors import InputError, TooFewData
from adaptive_fs.executors.local import LocalPool
from adaptive_fs.external.adviser import Adviser, work_folder
from adaptive_fs.external.folders import HtmdFolders, read_htmd
from adaptive_fs.external.setup import AnalysisSetup
from adaptive_fs.external.solute import Residue, Solute, find_residues, read_solute, residues_of
from adaptive_fs.external.suggesting import WORK
from adaptive_fs.values import Features

try:
    from moleculekit.projections.projection import Projection
except ImportError:
    Projection = object

log = logging.getLogger("adaptive_fs.htmd")


class SelectedFeatures(Projection):
    """A projection onto ``names``, or onto all the candidate features if that is None."""

    def __init__(self, solute: Solute, recipe: FeatureRecipe, names: Sequence[str] | None) -> None:
        super().__init__()
        self.names = names
        self._solute, self._recipe = solute, recipe

    def project(self, mol: Any) -> np.ndarray:
        """Return (frames, features) for a Molecule, with or without its solvent."""
        return self._features(mol, slice(None)).values

    def getMapping(self, mol: Any) -> Any:
        """Return a table with a row for each feature."""
        from pandas import DataFrame

        names = list(self.names or self._features(mol, slice(1)).names)
        rows = {"type": "adaptive-fs", "atomIndexes": [[] for _ in names], "description": names}
        return DataFrame(rows)

    def _features(self, mol: Any, frames: slice) -> Features:
        # A Molecule holds (atoms, 3, frames) in Å, and its box as (3, frames).
        xyz = mol.coords[self._atoms_in(mol), :, frames].transpose(2, 0, 1) / 10
        lengths, angles = np.asarray(mol.box)[:, frames], np.asarray(mol.boxangles)[:, frames]
        boxes = None
        if lengths.size and (lengths > 2).all():
            angles = angles if angles.size and angles.all() else np.full_like(lengths, 90)
            boxes = np.stack(lengths_and_angles_to_box_vectors(*lengths / 10, *angles), axis=1)
        stages = build_featurizers(self._recipe, Path())
        names, values = featurize(stages, self._solute.trajectory(xyz, boxes))
        if self.names is None:
            return Features(names, values)
        column = {name: place for place, name in enumerate(names)}
        return Features(self.names, values[:, [column[name] for name in self.names]])

    def _atoms_in(self, mol: Any) -> np.ndarray:
        fields = mol.resname, mol.resid, mol.insertion, mol.chain, mol.segid
        changes = np.any([field[1:] != field[:-1] for field in fields], axis=0)
        members = np.split(np.arange(len(mol.resid)), np.flatnonzero(changes) + 1)
        residues = [Residue(str(mol.resname[m[0]]), int(mol.resid[m[0]]), m) for m in members]
        atoms = find_residues(residues_of(self._solute.atoms), residues)
        if atoms is None:
            raise InputError(
                "HTMD's molecule lacks atoms that the features were chosen from; keep them in "
                "its filter, or pass `solute` a selection of those that it keeps"
            )
        return atoms


def _folders(adaptive: Any) -> HtmdFolders:
    paths = adaptive.generatorspath, adaptive.inputpath, adaptive.datapath, adaptive.filteredpath
    return HtmdFolders(*(Path(path).absolute() for path in paths))


def select_features(
    adaptive: Any, config: ConfigLike = None, *, solute: str | None = None, top: str | None = None
) -> SelectedFeatures:
    """Return the projection that suits the runs that ``adaptive`` has so far.

    ``config`` is an adaptive-fs config, as a file or a dict. ``solute`` is an mdtraj selection.
    """
    folders = _folders(adaptive)
    table, base = read_config(config, {})
    table.pop("energy", None)  # energies steer starts, which HTMD chooses
    with work_folder(folders.input.parent / WORK) as directory:
        stages = AnalysisSetup(table, base, directory)
        source = read_htmd(folders, Path(top) if top else None)
        atoms, names = read_solute(source.topologies, solute), None
        if source.runs:
            with LocalPool(stages.workers) as pool, suppress(TooFewData):
                adviser = Adviser(source.runs, atoms, stages, pool, folders)
                summary = adviser.answer(1).summary
                names = summary["features"]
                log.info("Question: %s", summary["question"])
                for note in adviser.notes():
                    log.warning("%s", note)
                log.info("Chosen features: %s", ", ".join(names))
        return SelectedFeatures(atoms, stages.recipe_for(atoms.topology), names)


def run(
    adaptive: Any, config: ConfigLike = None, *, solute: str | None = None, top: str | None = None
) -> None:
    """Stand in for ``adaptive.run()``: before each of its passes, choose the projection anew.

    It makes one pass if ``adaptive.updateperiod`` is 0. Otherwise it makes one every so many
    seconds, until HTMD has an idle queue and still starts no epoch.
    """
    period, folders = adaptive.updateperiod, _folders(adaptive)
    adaptive.updateperiod = 0
    try:
        while True:
            was_idle, epoch = not adaptive.app.inprogress(), folders.last_epoch()
            if epoch:
                # The pass would fetch finished runs too, but only after the features are chosen.
                adaptive.app.retrieve()
            adaptive.projection = select_features(adaptive, config, solute=solute, top=top)
            adaptive.run()
            if not period or (was_idle and folders.last_epoch() == epoch):
                return
            time.sleep(period)
    finally:
        adaptive.updateperiod = period
