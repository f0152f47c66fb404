"""A campaign held in memory, which goes through the same ``decide`` as one on disk."""

from functools import partial

import numpy as np

from adaptive_fs.analysis.decide import decide
from adaptive_fs.hookspecs import SEEDER, SELECTOR
from adaptive_fs.kinetics.estimates import estimate
from adaptive_fs.kinetics.question import Question
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.randomness import stream
from adaptive_fs.registry import Registry
from adaptive_fs.seeding.stopping import StopSettings
from adaptive_fs.values import History, SegmentId, Start


class MemoryCampaign:
    """``seeder`` and ``selector`` are config tables, or stages that are already built.

    Only a landscape can be given ``bias``.
    """

    def __init__(self, system, random_seed, seeder=None, selector=None, bias=False, states=None):
        self.system, self.random_seed, self.bias = system, random_seed, bias
        self.question = Question.of(system.names, states)
        self.seeder = _stage(SEEDER, seeder or {"name": "default"})
        self.selector = _stage(SELECTOR, selector or {"name": "laplacian-ga"})
        self.segments, self.starts, self.arrays, self.structures, self.labels = [], [], [], {}, []
        self.epochs, self.state, self.summary, self.seen = 0, {}, {}, set()
        self.next_starts = [Start(0, "input structure")] * system.walkers

    @property
    def simulated(self):
        return sum(len(array) - 1 for array in self.arrays) * self.system.frame_interval

    def history(self, epochs=None):
        count = sum(segment.epoch <= (epochs or self.epochs) for segment in self.segments)
        return History(
            self.system.names,
            self.segments[:count],
            self.starts[:count],
            self.arrays[:count],
            [np.arange(len(array)) for array in self.arrays[:count]],
            self.system.frame_interval,
            self.system.temperature,
            definitions=self.system.definitions if self.bias else {},
        )

    def plan(self, **options):
        self.next_starts, self.state, self.summary = decide(
            self.history(),
            selector=self.selector,
            seeder=self.seeder,
            model=ModelSettings(),
            stop=options.pop("stop", StopSettings()),
            n_starts=self.system.walkers,
            state=self.state,
            streams=partial(stream, self.random_seed, self.epochs + 1),
            question=self.question,
            bias=self.bias,
            **options,
        )

    def run(self, epochs=1):
        for _ in range(epochs):
            if self.next_starts is None:
                self.plan()
            starts, self.next_starts = self.next_starts, None
            self.epochs += 1
            origins = np.array([self._structure(start.origin) for start in starts])
            kept = [start.velocities == "kept" for start in starts]
            rng = stream(self.random_seed, self.epochs, "dynamics")
            if self.bias:
                orders = zip(origins, starts, strict=True)
                runs = [self.system.run([x], None, rng, s.bias, s.length) for x, s in orders]
                structures = features = [frames[0] for frames, _ in runs]
            else:
                structures, features = self.system.run(origins, kept, rng)
            segments = [SegmentId(self.epochs, walker + 1) for walker in range(len(starts))]
            labels = [self.system.states(frames) for frames in structures]
            self.structures.update(zip(segments, structures, strict=True))
            self.segments += segments
            self.starts += starts
            self.arrays += list(features)
            self.labels += list(labels)
            self.seen.update(np.unique(np.concatenate(labels)).tolist())
        return self

    def _structure(self, origin):
        if isinstance(origin, int):
            return self.system.first_structure()
        return self.structures[origin.segment][origin.frame]

    def estimates(self, epochs=None):
        features = self.summary.get("features", self.system.names)
        rng = stream(self.random_seed, epochs or self.epochs, "estimates")
        history = self.history(epochs)
        return estimate(history, features, ModelSettings(), rng, self.question).with_biased()


def _stage(role, table):
    return Registry().build(role, table) if isinstance(table, dict) else table
