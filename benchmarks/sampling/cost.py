"""Time one decision and one estimate on a large history: cost.py FRAMES FEATURES [SELECTOR]."""

import resource
import sys
import time
from functools import partial

import numpy as np
from landscapes import Landscape
from threadpoolctl import threadpool_limits

from adaptive_fs.analysis.decide import decide
from adaptive_fs.hookspecs import SEEDER, SELECTOR
from adaptive_fs.kinetics.estimates import estimate
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.randomness import stream
from adaptive_fs.registry import Registry
from adaptive_fs.seeding.stopping import StopSettings
from adaptive_fs.values import History, LazySequence, SegmentId, Start

LENGTH, DISTINCT = 100, 300


def make_history(n_frames, n_features):
    """The segments repeat, and are copied on every access, as if they were read from disk."""
    system = Landscape((3, 3), (1, 0.5), (1, 2), 0.025, n_features, intervals=LENGTH - 1)
    starts = np.tile(system.first_structure(), (DISTINCT, 1))
    arrays, count = system.run(starts, None, np.random.default_rng(0))[0], n_frames // LENGTH
    return History(
        system.names,
        [SegmentId(1, walker + 1) for walker in range(count)],
        [Start(0, "input structure")] * count,
        LazySequence(count, lambda segment: arrays[segment % DISTINCT].copy()),
        [np.arange(LENGTH)] * count,
        system.frame_interval,
        system.temperature,
    )


def timed(label, work):
    began = time.process_time()
    result = work()
    print(f"{label}: {time.process_time() - began:.2f} s")
    return result


def main(n_frames, n_features, selector="laplacian-ga"):
    registry, history = Registry(), make_history(int(n_frames), int(n_features))
    step = partial(
        decide,
        selector=registry.build(SELECTOR, {"name": selector}),
        seeder=registry.build(SEEDER, {"name": "default"}),
        model=ModelSettings(),
        stop=StopSettings(),
        n_starts=16,
        streams=partial(stream, 1, 2),
    )
    step(make_history(5_000, 5), state={})  # loads the compiled kernels
    first = timed("first decision, with estimates", lambda: step(history, state={}))
    timed("later decision", lambda: step(history, state=first.state))
    features, rng = first.summary["features"], np.random.default_rng(0)
    timed("estimates", lambda: estimate(history, features, ModelSettings(), rng).weights)
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


if __name__ == "__main__":
    with threadpool_limits(1):
        main(*sys.argv[1:])
