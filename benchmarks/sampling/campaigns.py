"""A campaign held in memory, which goes through the same ``decide`` as one on disk."""

from functools import partial

import numpy as np

from adaptive_fs.decide import decide
from adaptive_fs.hookspecs import SEEDER, SELECTOR
from adaptive_fs.kinetics.estimates import estimate
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.randomness import stream
from adaptive_fs.registry import Registry
from adaptive_fs.seeding.stopping import StopSettings
from adaptive_fs.values import History, SegmentId, Start


class MemoryCampaign:
    """``seeder`` and ``selector`` are config tables, or stages that are already built."""

    def __init__(self, system, random_seed, seeder=None, selector=None):
        self.system, self.random_seed = system, random_seed
        self.seeder = _stage(SEEDER, seeder or {"name": "default"})
        self.selector = _stage(SELECTOR, selector or {"name": "laplacian-ga"})
        self.segments, self.starts, self.arrays, self.structures, self.labels = [], [], [], {}, []
        self.epochs, self.state, self.summary, self.seen = 0, {}, {}, set()
        self.next_starts = [Start(0, "input structure")] * system.walkers

    @property
    def simulated(self):
        return len(self.segments) * self.system.intervals * self.system.frame_interval

    def history(self, epochs=None):
        count = (epochs or self.epochs) * self.system.walkers
        return History(
            self.system.names,
            self.segments[:count],
            self.starts[:count],
            self.arrays[:count],
            [np.arange(self.system.intervals + 1)] * count,
            self.system.frame_interval,
            self.system.temperature,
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
            structures, features = self.system.run(origins, kept, rng)
            segments = [SegmentId(self.epochs, walker + 1) for walker in range(len(starts))]
            labels = self.system.states(structures)
            self.structures.update(zip(segments, structures, strict=True))
            self.segments += segments
            self.starts += starts
            self.arrays += list(features)
            self.labels += list(labels)
            self.seen.update(np.unique(labels).tolist())
        return self

    def _structure(self, origin):
        if isinstance(origin, int):
            return self.system.first_structure()
        return self.structures[origin.segment][origin.frame]

    def estimates(self, epochs=None):
        features = self.summary.get("features", self.system.names)
        rng = stream(self.random_seed, epochs or self.epochs, "estimates")
        return estimate(self.history(epochs), features, ModelSettings(), rng)


def _stage(role, table):
    return Registry().build(role, table) if isinstance(table, dict) else table
