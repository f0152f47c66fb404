"""The built-in seeders."""

from __future__ import annotations

import runpy
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from adaptive_fs.errors import InputError, TooFewData, suggest
from adaptive_fs.features.naming import columns_named
from adaptive_fs.hookspecs import Provider, hookimpl
from adaptive_fs.options import InputFile, Options

if TYPE_CHECKING:
    import numpy as np

    from adaptive_fs.seeding.problem import Offer, SeedingProblem
    from adaptive_fs.values import Start

_EXPLORATION = "Weight of a cluster's rarity beside its merit; 0 is greedy."


class Default(Options):
    """Explore in all features, and leave what is found to biased walkers and shots."""

    exploring: float | None = Field(
        None, ge=0, le=1, description="Share of walkers that explore. Unset, it follows the data."
    )
    max_barrier_kt: float = Field(
        25,
        gt=0,
        description="Stop pushing a feature once it has climbed about this many kT.",
    )
    max_free_energy_kt: float = Field(
        15, gt=0, description="Seek no combination of basins more than this many kT up."
    )

    def choose(self, problem: SeedingProblem) -> list[Offer | Start]:
        from adaptive_fs.seeding.default import choose

        return choose(problem, self.exploring, self.max_barrier_kt, self.max_free_energy_kt)


class LeastCounts(Options):
    """Start from the least visited clusters."""

    def choose(self, problem: SeedingProblem) -> list[Offer]:
        from adaptive_fs.seeding.counts import least_counts

        return least_counts(problem, problem.n_starts)


class InverseCounts(Options):
    """Draw macrostates, then clusters, in inverse proportion to their counts."""

    macrostates: int = Field(8, ge=2, le=100, description="The most macrostates to lump into.")

    def choose(self, problem: SeedingProblem) -> list[Offer]:
        from adaptive_fs.seeding.counts import inverse_macrostate_counts

        return inverse_macrostate_counts(problem, self.macrostates)


class Goal(Options):
    """Steer a feature, or a function of the features, up, down or to a value."""

    feature: str | None = Field(None, description="The feature to steer.")
    file: InputFile | None = Field(None, description="Instead, a Python file with the function.")
    function: str = Field(
        "goal", description="The function's name. It maps {feature name: array} to an array."
    )
    toward: Literal["max", "min"] | float = Field(
        description='"max", "min", or a value in the feature\'s unit (nm for a distance).'
    )
    reached: float | None = Field(
        None,
        description="The goal is reached once a frame passes this value; "
        "or, toward a value, comes this close to it.",
    )
    exploration: float = Field(1, ge=0, description=_EXPLORATION)

    @model_validator(mode="after")
    def _names_one_goal(self) -> Self:
        if (self.feature is None) == (self.file is None):
            raise InputError("set either feature or file")
        if isinstance(self.toward, float) and self.reached is not None and self.reached <= 0:
            raise InputError("toward a value, reached is how close to come; make it above 0")
        return self

    def check(self, names: list[str]) -> None:
        if self.feature is not None:
            columns_named(names, [self.feature])
            return
        import numpy as np

        class Trial(dict[str, Any]):
            def __missing__(self, name: str) -> None:
                raise InputError(f"there is no feature {name!r}; {suggest(str(name), names)}")

        with np.errstate(all="ignore"):
            self._evaluate(Trial.fromkeys(names, np.linspace(0.3, 0.7, 5)), 5)

    def _function(self) -> Callable[..., Any]:
        found = {k: v for k, v in runpy.run_path(str(self.file)).items() if callable(v)}
        if self.function not in found:
            hint = suggest(self.function, found)
            raise InputError(f"'{self.file}' has no function '{self.function}'; {hint}")
        return found[self.function]

    def _evaluate(self, features: Any, count: int) -> np.ndarray:
        import numpy as np

        values = features[self.feature] if self.feature else self._function()(features)
        if np.shape(values) != (count,):
            raise InputError(f"'{self.function}' must return one number for each frame")
        return np.asarray(values, float)

    def choose(self, problem: SeedingProblem) -> list[Offer]:
        import numpy as np

        from adaptive_fs.seeding.goals import FeatureValues, toward_goal

        label = self.feature or self.function
        values = self._evaluate(FeatureValues(problem), len(problem.candidates))
        if not np.isfinite(values).all():
            raise InputError(f"'{label}' is not finite in some frames")
        if isinstance(self.toward, str):
            sign = 1 if self.toward == "max" else -1
            merit = sign * values
        else:
            sign, merit = -1, -np.abs(values - self.toward)
        best = int(merit.argmax())
        problem.phase = f"best {label} {values[best]:.4g}"
        if self.reached is not None and merit[best] >= sign * self.reached:
            problem.goal = f"{label} is {values[best]:.4g} in {problem.candidates[best]}"
        return toward_goal(problem, merit, self.exploration, f"goal: {label} toward {self.toward}")


class LowEnergy(Options):
    """Steer toward low reference energy, for a conformer search."""

    needs_energies: ClassVar[bool] = True
    exploration: float = Field(0.5, ge=0, description=_EXPLORATION)
    frames_per_start: int = Field(
        4, ge=1, le=100, description="Energies asked for in each epoch, for each walker."
    )

    def choose(self, problem: SeedingProblem) -> list[Offer]:
        from adaptive_fs.seeding.goals import toward_low_energy

        offers = toward_low_energy(problem, self.exploration, self.frames_per_start)
        if not offers:
            raise TooFewData("the reference has failed on every frame so far")
        return offers


class Continue(Options):
    """Plain MD: every walker goes on from its last frame, with its velocities."""

    def choose(self, problem: SeedingProblem) -> list[Start]:
        from adaptive_fs.seeding.counts import continue_walkers

        problem.phase = "plain MD"
        return continue_walkers(problem)


@hookimpl
def afs_seeders() -> Iterator[Provider]:
    yield Provider("default", Default)
    yield Provider("least-counts", LeastCounts)
    yield Provider("inverse-counts", InverseCounts)
    yield Provider("goal", Goal)
    yield Provider("low-energy", LowEnergy)
    yield Provider("continue", Continue)
