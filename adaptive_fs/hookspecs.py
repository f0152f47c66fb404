"""The hooks that plugins implement. Role hooks yield named providers; the config picks by name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    from pydantic import BaseModel

    from adaptive_fs.values import SegmentId

PROJECT = "adaptive_fs"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@dataclass(frozen=True)
class Provider:
    """One way to do a role's job. ``model``'s fields are its options, and its methods the job.

    A whole plugin, to be named in the config as ``plugins = ["mine.py"]``::

        from pydantic import BaseModel
        from adaptive_fs import Provider, hookimpl

        class FirstFew(BaseModel):
            count: int = 4

            def select(self, problem):
                return problem.names[: self.count]

        @hookimpl
        def afs_selectors():
            yield Provider("first-few", FirstFew)
    """

    name: str
    model: type[BaseModel]


@dataclass(frozen=True)
class Role:
    """A job that providers do: its hook, and the methods that a provider must have."""

    name: str
    hook: str
    methods: tuple[str, ...]


FEATURIZER = Role("featurizer", "afs_featurizers", ("featurize",))
SELECTOR = Role("selector", "afs_selectors", ("select",))
SEEDER = Role("seeder", "afs_seeders", ("choose",))
ESTIMATOR = Role("estimator", "afs_estimators", ("estimate",))
ENERGY_REFERENCE = Role("energy reference", "afs_energy_references", ("energies",))
ENERGY_SURROGATE = Role("energy surrogate", "afs_energy_surrogates", ("fit",))
ACCEPTANCE_RULE = Role("acceptance rule", "afs_acceptance_rules", ("accept",))
ROLES = (
    FEATURIZER,
    SELECTOR,
    SEEDER,
    ESTIMATOR,
    ENERGY_REFERENCE,
    ENERGY_SURROGATE,
    ACCEPTANCE_RULE,
)


@hookspec
def afs_featurizers() -> Iterable[Provider]:
    """Yield providers with ``featurize(trajectory) -> (names, values)``.

    ``trajectory`` is an mdtraj.Trajectory, and ``values`` is (frames, len(names)).
    """
    raise NotImplementedError


@hookspec
def afs_selectors() -> Iterable[Provider]:
    """Yield providers with ``select(problem) -> names``.

    ``problem`` has ``names``, ``arrays``, ``score(names)``, ``rng`` and ``state``, and gives a
    bounded ``sample()`` and its ``covariances()``. The optional ``check(names)`` precedes any MD.
    """
    raise NotImplementedError


@hookspec
def afs_seeders() -> Iterable[Provider]:
    """Yield providers with ``choose(problem)``: ``n_starts`` positions in ``problem.candidates``.

    ``problem`` has ``feature(name)``, ``coordinates`` and ``clusters``, with a value for each
    candidate, and ``counts``, ``energies(positions)``, ``rng`` and ``state``. A ``Frame``,
    ``Offer`` or ``Start`` may stand for a position. The optional ``check(names)`` precedes any MD.
    """
    raise NotImplementedError


@hookspec
def afs_estimators() -> Iterable[Provider]:
    """Yield providers with ``estimate(problem) -> model``.

    ``problem`` has ``history``, ``microstates``, ``is_unbiased``, ``lag`` and ``rng(name)``.
    The model has ``weights``, ``free_energy(part, other)``, ``passage_time(source, target)`` and
    ``timescales()``. Every array has a value for each frame, segments end to end.
    """
    raise NotImplementedError


@hookspec
def afs_energy_references() -> Iterable[Provider]:
    """Yield providers with ``energies(atomic_numbers, xyz)``.

    It maps (n, atoms, 3) in nm to (n,) in kJ/mol. It runs in workers, and an exception or NaN
    costs only that conformer. A provider with the options ``charge`` and ``unpaired_electrons``
    gets them filled in and checked. Optional methods: ``check(atomic_numbers, xyz)`` raises
    ``InputError`` before any call; ``relaxed(atomic_numbers, xyz)`` returns minima;
    ``version()`` names the program, so that its saved energies are not mixed with another's.
    """
    raise NotImplementedError


@hookspec
def afs_energy_surrogates() -> Iterable[Provider]:
    """Yield providers with ``fit(labels) -> model``, where ``labels`` holds the paid energies.

    ``labels`` has ``atomic_numbers``, ``xyz``, ``energies`` and ``baseline`` (or None). The model
    has ``predict(xyz, baseline) -> (mean, variance)`` and, to spare refits, ``update(labels)``.
    """
    raise NotImplementedError


@hookspec
def afs_acceptance_rules() -> Iterable[Provider]:
    """Yield providers with ``accept(problem)``: True for each prediction to use, False to pay.

    ``problem`` has ``std``, ``tolerance``, ``checks`` (the errors seen so far) and ``rng``. The
    optional ``audit(problem)`` returns indices of accepted predictions to pay for all the same.
    """
    raise NotImplementedError


@hookspec
def afs_segment_finished(segment: SegmentId, n_frames: int) -> None:
    """Observe, in the driver, a segment that has just been committed."""


@hookspec
def afs_epoch_planned(epoch: int, summary: dict[str, Any]) -> None:
    """Observe the committed plan of ``epoch``; ``summary`` is the analysis that led to it."""


@hookspec
def afs_should_stop(epochs_done: int, summary: dict[str, Any]) -> str | None:
    """Vote to stop before the next epoch by returning the reason. One vote is enough."""
