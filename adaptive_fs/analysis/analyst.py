"""One epoch's analysis, with its reference energies."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import mdtraj as md
from threadpoolctl import threadpool_limits

from adaptive_fs.analysis.decide import decide
from adaptive_fs.analysis.energies_epoch import Load
from adaptive_fs.analysis.history import redirect
from adaptive_fs.analysis.stages import Stages
from adaptive_fs.executors import Executor
from adaptive_fs.randomness import stream
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import History, SegmentId, Start, State


class Analysis(NamedTuple):
    """What was decided, the providers' state after it, and the energies that were consulted."""

    starts: list[Start]
    summary: dict[str, Any]
    state: State
    energies: list[Any]


@dataclass(frozen=True)
class Analyst:
    """Runs ``decide`` with the energy stage."""

    stages: Stages
    topology: md.Topology
    prepared: PreparedSystem | None
    pool: Executor
    threads: int

    def analyse(
        self,
        history: History,
        load: Load,
        unstartable: Collection[SegmentId],
        *,
        epoch: int,
        n_starts: int,
        state: State,
    ) -> Analysis:
        """Choose the starts of ``epoch``, going on from the previous analysis's ``state``."""
        stages = self.stages
        streams = partial(stream, stages.config.random_seed, epoch)
        oracle = None
        # Sums in linear algebra depend on the number of threads, and decisions must not.
        with threadpool_limits(1):
            if stages.energy:
                oracle = stages.energy.for_epoch(
                    topology=self.topology,
                    prepared=self.prepared,
                    load=load,
                    folder=stages.directory.energies,
                    pool=self.pool,
                    plugin_files=stages.registry.files,
                    state=state.get("energies", {}),
                    rng=streams("surrogate"),
                )
            decision = decide(
                history,
                selector=stages.selector,
                seeder=stages.seeder,
                model=stages.config.model,
                stop=stages.config.stop,
                n_starts=n_starts,
                state=state.get("decision", {}),
                streams=streams,
                energies=oracle,
                threads=self.threads,
                question=stages.question_for(history.names, history.ligand),
                estimator=partial(stages.estimator.call, "estimate"),
                bias=stages.uses_bias,
            )
        features = decision.summary["features"]
        n_structures = len(self.prepared.structures) if self.prepared else 1
        starts = redirect(decision.starts, history.unbiased(), unstartable, features, n_structures)
        n_segments = len(history.segments)
        n_frames = sum(int(frames[-1]) + 1 for frames in history.startable)
        summary = decision.summary | {
            "n_segments": n_segments,
            "n_frames": n_frames,
            "simulated_ps": round((n_frames - n_segments) * history.frame_interval, 9),
        }
        state = state | {"decision": decision.state}
        if oracle is None:
            return Analysis(starts, summary, state, [])
        summary["energies"] = oracle.summary()
        return Analysis(starts, summary, state | {"energies": oracle.state}, oracle.records())
