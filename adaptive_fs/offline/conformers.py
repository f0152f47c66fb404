"""Moved to workflows.energies.conformers."""

from adaptive_fs.workflows.energies.conformers import read_conformers  # noqa: F401
