"""Measures features from their definitions alone, as a saved bias holds them."""

from collections.abc import Sequence

import mdtraj as md
import numpy as np

from adaptive_fs.biases import Contacts, Definition, Distance, Torsion
from adaptive_fs.features.contacts import contact_fractions
from adaptive_fs.features.distances import centre_distances
from adaptive_fs.features.torsions import torsion_values


def measure(definitions: Sequence[Definition], trajectory: md.Trajectory) -> np.ndarray:
    """Return (frames, len(definitions)) float32 values, in nm and radians, of the solute."""
    values = np.empty((trajectory.n_frames, len(definitions)), np.float32)
    for kind, compute in (
        (Distance, centre_distances),
        (Torsion, torsion_values),
        (Contacts, contact_fractions),
    ):
        alike: dict = {i: one for i, one in enumerate(definitions) if isinstance(one, kind)}
        if alike:
            values[:, list(alike)] = compute(list(alike.values()), trajectory)
    return values
