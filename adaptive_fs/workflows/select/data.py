"""The features that ``select`` is given, and where their frames lie among a question's states."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.question import Question
from adaptive_fs.values import History, SegmentId, Start


@dataclass(frozen=True)
class Asked:
    """A question: in words, its states' names, each frame's state or -1, and features to keep."""

    words: str
    states: list[str]
    cores: Sequence[np.ndarray]
    found: list[str]


@dataclass(frozen=True)
class FeatureFiles:
    """``labels`` say where each of ``arrays``, a trajectory's (frames, features), came from.

    ``notes`` says what was left out of them, and why.
    """

    names: list[str]
    labels: list[str]
    arrays: Sequence[np.ndarray]
    asked: Asked | None = None
    notes: Sequence[str] = ()


def ask(question: Question, data: FeatureFiles) -> Asked | None:
    """Place each frame among the question's states, if it has any."""
    if not question.states:
        return None
    count = len(data.labels)
    # Each trajectory is an unbiased segment from a start of its own. No region depends on the
    # time between frames or on the temperature.
    history = History(
        names=data.names,
        segments=[SegmentId(1, walker) for walker in range(1, count + 1)],
        starts=[Start(index, "given") for index in range(count)],
        arrays=data.arrays,
        startable=[np.array([len(array) - 1]) for array in data.arrays],
        frame_interval=np.nan,
        temperature=np.nan,
        ligand=question.ligand,
    )
    table = FrameTable(history)
    regions = question.regions(table)
    return Asked(str(question), question.states, table.split(regions.cores), regions.found)
