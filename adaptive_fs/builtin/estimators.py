"""The built-in estimators."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from adaptive_fs.hookspecs import Provider, hookimpl
from adaptive_fs.options import Options

if TYPE_CHECKING:
    from adaptive_fs.kinetics.problem import EstimationProblem, Model


class Tested(Options):
    """MBAR and two-way shots, or else counted passages; withholds what fails a test."""

    def estimate(self, problem: EstimationProblem) -> Model:
        from adaptive_fs.kinetics.model import TestedModel

        return TestedModel(problem)


class MarkovModel(Options):
    """deeptime's reversible Markov model of the unbiased segments, untested, for comparison."""

    def estimate(self, problem: EstimationProblem) -> Model:
        from adaptive_fs.kinetics.msm import PlainMSM

        return PlainMSM(problem)


@hookimpl
def afs_estimators() -> Iterator[Provider]:
    yield Provider("default", Tested)
    yield Provider("msm", MarkovModel)
