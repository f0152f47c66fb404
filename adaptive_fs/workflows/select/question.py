"""Puts a question to the trajectories given to ``select``."""

import numpy as np

from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.question import Question
from adaptive_fs.values import History, SegmentId, Start
from adaptive_fs.workflows.select.inputs import Asked, FeatureFiles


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
