"""Gives an HTMD ``AdaptiveMD`` a projection whose features are chosen afresh in every epoch.

This has not been run against HTMD itself; the README lists the calls that it rests on.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
from mdtraj.utils import lengths_and_angles_to_box_vectors

from adaptive_fs import ChosenFeatures, HtmdFolders, choose_features

try:
    from moleculekit.projections.projection import Projection
except ImportError:
    Projection = object


class SelectedFeatures(Projection):
    """A projection onto ``names``, or onto all the candidate features if that is None."""

    def __init__(self, chosen: ChosenFeatures) -> None:
        super().__init__()
        self.names, self.question = chosen.names, chosen.question
        self._chosen = chosen

    def project(self, mol: Any) -> np.ndarray:
        """Return (frames, features) for a Molecule, with or without its solvent."""
        return self._features(mol, slice(None))[1]

    def getMapping(self, mol: Any) -> Any:
        """Return a table with a row for each feature."""
        from pandas import DataFrame

        names = list(self.names or self._features(mol, slice(1))[0])
        rows = {"type": "adaptive-fs", "atomIndexes": [[] for _ in names], "description": names}
        return DataFrame(rows)

    def _features(self, mol: Any, frames: slice) -> tuple[Any, np.ndarray]:
        # A Molecule holds (atoms, 3, frames) in Å, and its box as (3, frames).
        xyz = mol.coords[:, :, frames].transpose(2, 0, 1) / 10
        lengths, angles = np.asarray(mol.box)[:, frames], np.asarray(mol.boxangles)[:, frames]
        boxes = None
        if lengths.size and lengths.all():
            angles = angles if angles.size and angles.all() else np.full_like(lengths, 90)
            boxes = np.stack(lengths_and_angles_to_box_vectors(*lengths / 10, *angles), axis=1)
        fields = mol.resname, mol.resid, mol.insertion, mol.chain, mol.segid
        changes = np.any([field[1:] != field[:-1] for field in fields], axis=0)
        members = np.split(np.arange(len(mol.resid)), np.flatnonzero(changes) + 1)
        residues = [(str(mol.resname[m[0]]), int(mol.resid[m[0]]), len(m)) for m in members]
        return self._chosen.compute(xyz, boxes, residues)


def _folders(adaptive: Any) -> HtmdFolders:
    paths = adaptive.generatorspath, adaptive.inputpath, adaptive.datapath, adaptive.filteredpath
    return HtmdFolders(*(Path(path).absolute() for path in paths))


def select_features(adaptive: Any, config: Any = None, **options: Any) -> SelectedFeatures:
    """Return the projection that suits the runs that ``adaptive`` has so far.

    ``config`` and the ``options``, such as ``solute`` and ``top``, are those of
    ``adaptive_fs.choose_features``.
    """
    return SelectedFeatures(choose_features(_folders(adaptive), config, **options))


def run(adaptive: Any, config: Any = None, **options: Any) -> None:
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
            adaptive.projection = select_features(adaptive, config, **options)
            adaptive.run()
            if not period or (was_idle and folders.last_epoch() == epoch):
                return
            time.sleep(period)
    finally:
        adaptive.updateperiod = period
