"""Every random stream of a campaign, derived from its root seed so that a rerun repeats."""

from __future__ import annotations

import secrets
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import numpy as np


def new_root_seed() -> int:
    return secrets.randbits(48)


def stream(
    root_seed: int, epoch: int, purpose: str, index: int = 0, attempt: int = 0
) -> np.random.Generator:
    """Return the generator for one purpose, independent of that for any other arguments."""
    import numpy as np  # `--help` reaches this module, and must stay quick

    key = (epoch, index, attempt, *purpose.encode())
    return np.random.default_rng(np.random.SeedSequence(root_seed, spawn_key=key))
