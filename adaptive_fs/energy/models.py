"""Fits a Gaussian process to the paid energies of conformers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from adaptive_fs.energy.gp import Blocks, GaussianProcess, Kernel, Term, take, tuned
from adaptive_fs.features.spacing import evenly_spaced

_MOST_LABELS_FOR_TUNING = 400
_CONFORMERS_AT_ONCE = 250


@dataclass(frozen=True)
class Labels:
    """Paid energies: ``xyz`` is (n, atoms, 3) in nm, the others (n,) in kJ/mol.

    ``baseline`` is None where there is no baseline.
    """

    atomic_numbers: np.ndarray
    xyz: np.ndarray
    energies: np.ndarray
    baseline: np.ndarray | None = None


class Descriptor(Protocol):
    """Maps (n, atoms, 3) conformers in nm to named (n, columns) blocks."""

    @property
    def terms(self) -> Sequence[Term]:
        """The first guess of each kernel."""

    @property
    def standardised(self) -> Sequence[str]:
        """The blocks whose columns are scaled one by one, not all alike."""

    def __call__(self, xyz: np.ndarray) -> Blocks: ...


class ConformerModel:
    """Predicts energies from descriptors and the baseline.

    The baseline is one more descriptor, with a linear kernel of its own. Its coefficient goes to 1
    where the difference from it is what is easy to learn, and to 0 where it is only noise.
    """

    def __init__(self, descriptor: Descriptor, labels: Labels) -> None:
        self._descriptor = descriptor
        rows = evenly_spaced(len(labels.xyz), _MOST_LABELS_FOR_TUNING)
        baseline = None if labels.baseline is None else labels.baseline[rows]
        self._scaling = {
            name: _scaling(block, name in descriptor.standardised)
            for name, block in self._raw(labels.xyz[rows], baseline).items()
        }
        terms = list(descriptor.terms)
        if baseline is not None:
            terms.append(Term("baseline", 1.0))
        blocks = self._describe(labels.xyz, labels.baseline)
        kernel = tuned(Kernel(terms, noise=0.05), take(blocks, rows), labels.energies[rows])
        self._process = GaussianProcess(kernel, blocks, labels.energies)

    def predict(
        self, xyz: np.ndarray, baseline: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._process.predict(self._describe(xyz, baseline))

    def update(self, labels: Labels) -> None:
        self._process.add(self._describe(labels.xyz, labels.baseline), labels.energies)

    def most_informative(
        self, xyz: np.ndarray, baseline: np.ndarray | None, allowed: np.ndarray, count: int
    ) -> list[int]:
        return self._process.most_informative(self._describe(xyz, baseline), allowed, count)

    def training_variance(self) -> np.ndarray:
        return self._process.training_variance()

    def _raw(self, xyz: np.ndarray, baseline: np.ndarray | None) -> Blocks:
        blocks = self._descriptor(xyz)
        return blocks if baseline is None else {**blocks, "baseline": baseline[:, None]}

    def _describe(self, xyz: np.ndarray, baseline: np.ndarray | None) -> Blocks:
        blocks = {
            name: np.empty((len(xyz), len(mean))) for name, (mean, _) in self._scaling.items()
        }
        for first in range(0, len(xyz), _CONFORMERS_AT_ONCE):
            rows = slice(first, first + _CONFORMERS_AT_ONCE)
            raw = self._raw(xyz[rows], None if baseline is None else baseline[rows])
            for name, (mean, scale) in self._scaling.items():
                blocks[name][rows] = (raw[name] - mean) / scale
        return blocks


def _scaling(block: np.ndarray, by_column: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the divisor that give the rows of ``block`` unit mean square length."""
    variance = block.var(axis=0)
    if variance.sum() < 1e-18:
        return block.mean(axis=0), np.ones(block.shape[1])
    # The floor keeps a column that has hardly moved yet from drowning the rest once it does.
    scale = np.sqrt(variance + 0.01 * variance.mean()) if by_column else np.ones(len(variance))
    return block.mean(axis=0), scale * np.sqrt((variance / scale**2).sum())
