import functools
import runpy
from pathlib import Path

import mdtraj as md
import numpy as np
import pytest
from openmm import unit


@pytest.fixture(scope="session")
def peptide():
    """Build a peptide with hydrogens, as one frame whose bonds and elements OpenMM has given."""
    script = Path(__file__).parents[2] / "examples" / "build_peptide.py"
    build = functools.cache(runpy.run_path(str(script))["build_peptide"])

    def frame(sequence, caps=True):
        topology, positions = build(sequence, caps=caps)
        xyz = np.array(positions.value_in_unit(unit.nanometer))
        return md.Trajectory(xyz, md.Topology.from_openmm(topology))

    return frame
