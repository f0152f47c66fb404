"""``energies``: the surrogate on existing conformers."""
