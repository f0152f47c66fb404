"""Answers one epoch's questions about the energies of frames."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from adaptive_fs.analysis.energies_reference import Pool, PooledReference
from adaptive_fs.energy.atoms import SelectedAtoms
from adaptive_fs.energy.calibration import Checks
from adaptive_fs.energy.learner import Learner
from adaptive_fs.energy.ledger import Label, Ledger, conformer_key
from adaptive_fs.engine.fragment import Fragment
from adaptive_fs.molecules.conformers import Molecule
from adaptive_fs.registry import Stage
from adaptive_fs.store.plans import frame_to_json
from adaptive_fs.values import Frame, FrameEnergies, State

Load = Callable[[Sequence[Frame]], tuple[np.ndarray, np.ndarray | None]]


class Blamed:
    """A provider, or a model that it made, whose failures come out with the plugin's name."""

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def __str__(self) -> str:
        return str(self._stage)

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._stage.provider, name)
        if not callable(value):
            return value
        if name == "fit":
            return lambda *args: Blamed(
                replace(self._stage, provider=self._stage.call(name, *args))
            )
        return lambda *args: self._stage.call(name, *args)


@dataclass(frozen=True)
class Setup:
    """``system_xml`` is the atoms' force field, which serves where ``baseline`` is None."""

    name: str
    atoms: SelectedAtoms
    system_xml: str | None
    reference: PooledReference
    baseline: PooledReference | None
    surrogate: Stage
    acceptance: Stage
    tolerance: float
    relax: bool
    hold_torsions: bool


def _relax(system_xml: str, atomic_numbers: np.ndarray, xyz: np.ndarray, hold: bool) -> np.ndarray:
    held = None
    if hold:
        torsions = Molecule(atomic_numbers, xyz[None]).torsions
        held = torsions[(atomic_numbers[torsions] > 1).all(axis=1)]
    return Fragment(system_xml).relaxed(xyz[None], held)[0]


class EpochEnergies:
    """An ``EnergyOracle`` whose choices depend on ``state`` and ``rng`` alone.

    Labels that are on disk but not in ``state``, after a kill or a fork, only spare the work.
    """

    def __init__(
        self, setup: Setup, load: Load, pool: Pool, state: State, rng: np.random.Generator
    ) -> None:
        self._setup, self._load, self._pool = setup, load, pool
        self._fragment = Fragment(setup.system_xml) if setup.system_xml else None
        self._baseline = setup.baseline or (self._fragment.energies if self._fragment else None)
        self._answers: dict[Frame, tuple[float, float, bool, float]] = {}
        self._identity = {
            "reference": setup.reference.store.name,
            "baseline": setup.baseline.store.name if setup.baseline else "",
            "surrogate": setup.surrogate.name,
            "geometry": [setup.relax, setup.hold_torsions],
        }
        self._ledger = self._restore(state)
        self._learner = Learner(
            setup.atoms.atomic_numbers,
            setup.reference,
            Blamed(setup.surrogate),
            Blamed(setup.acceptance),
            setup.tolerance,
            self._baseline is not None,
            self._ledger,
            rng,
        )

    def __call__(self, frames: Sequence[Frame]) -> FrameEnergies:
        new = [frame for frame in dict.fromkeys(frames) if frame not in self._answers]
        if new:
            self._answer(new)
        table = np.array([self._answers[frame] for frame in frames], dtype=float).reshape(-1, 4)
        return FrameEnergies(table[:, 0], table[:, 1], table[:, 2] > 0, table[:, 3])

    @property
    def state(self) -> State:
        ledger = self._ledger
        return {
            "identity": self._identity,
            "labels": np.array(list(ledger.labels), dtype="S"),
            "baseline": np.array([label.baseline for label in ledger.labels.values()]),
            "predicted": np.array(sorted(ledger.predicted), dtype="S"),
            "checks": asdict(ledger.checks),
            "n_unaudited": ledger.n_unaudited,
        }

    def summary(self) -> dict[str, Any]:
        paid = [label.energy for label in self._ledger.labels.values()]
        return {
            "reference": self._setup.name,
            "tolerance": self._setup.tolerance,
            **self._ledger.totals(),
            "lowest": min((float(e) for e in paid if np.isfinite(e)), default=None),
        }

    def records(self) -> list[dict[str, Any]]:
        return [
            {
                "frame": frame_to_json(frame),
                "energy": _number(energy),
                "std": _number(std),
                "predicted": bool(predicted),
                "departure": _number(departure),
            }
            for frame, (energy, std, predicted, departure) in self._answers.items()
        ]

    def _answer(self, frames: list[Frame]) -> None:
        setup = self._setup
        xyz = setup.atoms.coordinates(*self._load(frames))
        if setup.relax:
            job = setup.system_xml, setup.atoms.atomic_numbers
            futures = [self._pool.submit(_relax, *job, one, setup.hold_torsions) for one in xyz]
            xyz = np.array([future.result() for future in futures])
        found = self._learner.evaluate(xyz, self._baseline)
        departure = found.energies - (self._fragment.energies(xyz) if self._fragment else 0)
        answers = zip(found.energies, found.std, found.predicted, departure, strict=True)
        self._answers.update(zip(frames, answers, strict=True))

    def _restore(self, state: State) -> Ledger:
        before = state.get("identity", {})
        if before.get("reference") != self._identity["reference"]:
            return Ledger()
        ledger = Ledger(predicted=set(state["predicted"].astype(str).tolist()))
        for key, baseline in zip(state["labels"].astype(str), state["baseline"], strict=True):
            # A label whose file was damaged is left out, and paid for again if it is asked for.
            if saved := self._setup.reference.store.read(key):
                ledger.labels[str(key)] = Label(saved.xyz, float(saved.outcome.value), baseline)
        self._setup.reference.watch.has_worked = ledger.paid > ledger.failed
        if self._setup.baseline and before["baseline"] == self._identity["baseline"]:
            self._setup.baseline.watch.has_worked = bool(np.isfinite(state["baseline"]).any())
        if before["baseline"] != self._identity["baseline"] and ledger.labels:
            xyz = np.array([label.xyz for label in ledger.labels.values()])
            values = self._baseline(xyz) if self._baseline else np.zeros(len(xyz))
            for label, value in zip(list(ledger.labels.values()), values, strict=True):
                ledger.labels[conformer_key(label.xyz)] = replace(label, baseline=value)
        # Errors that another model made, or that were made on other geometries, say nothing now.
        if before == self._identity:
            ledger.checks = Checks(**state["checks"])
            ledger.n_unaudited = state["n_unaudited"]
        return ledger


def _number(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None
