"""Selectors to set the default against, as a plugin: ``--set selector.name=random``."""

import numpy as np
from pydantic import BaseModel

from adaptive_fs import Provider, hookimpl
from adaptive_fs.builtin.selectors import LaplacianSearch


class Structure(BaseModel):
    """The features of the coordinate that is read off the structure, and no others."""

    def select(self, problem):
        return problem.found or problem.names


class Random(BaseModel):
    """As many features as the structure suggests, from one shuffle of them all."""

    def select(self, problem):
        order = problem.state.setdefault("order", problem.rng.permutation(len(problem.names)))
        return [problem.names[column] for column in np.sort(order[: len(problem.found) or 1])]


class PlainGMRQ(BaseModel):
    """The default search, told nothing of the question."""

    def select(self, problem):
        problem.contrast, problem.found, problem.tells_states_apart = None, [], False
        return LaplacianSearch().select(problem)


@hookimpl
def afs_selectors():
    yield Provider("structure", Structure)
    yield Provider("random", Random)
    yield Provider("plain-gmrq", PlainGMRQ)
