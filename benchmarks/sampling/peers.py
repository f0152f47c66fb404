"""The policies to compare, each as a way to build a campaign."""

from types import SimpleNamespace

import numpy as np
from campaigns import MemoryCampaign

from adaptive_fs.kinetics.analysis import Analysis
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.kinetics.settings import ModelSettings
from adaptive_fs.kinetics.space import cluster
from adaptive_fs.randomness import stream
from adaptive_fs.seeding.offers import make_starts, read_offers
from adaptive_fs.seeding.problem import SeedingProblem


class PeerCampaign(MemoryCampaign):
    """A seeder on all features. It skips the summary's scores, which change no start."""

    def plan(self):
        rng = stream(self.random_seed, self.epochs + 1, "seed")
        analysis = Analysis(FrameTable(self.history()), self.system.names, ModelSettings(), rng)
        problem = SeedingProblem(analysis, self.system.walkers, rng, {})
        offers = read_offers(self.seeder.choose(problem), problem, "peer", ValueError)
        self.next_starts = make_starts(offers, None, analysis.kt, rng)


class AdaptivePy:
    """One of AdaptivePy's policies, on k-means clusters of all the standardised features.

    The policy is its own code. The clustering is ours, which is faster, and the start is the
    frame nearest to the centre, as is its default.
    """

    def __init__(self, name):
        self.name, self.weights = name, None

    def choose(self, problem):
        from adaptivepy.policies import get_policy

        points = np.concatenate(problem.history.arrays)
        points = (points - points.mean(axis=0)) / points.std(axis=0)
        labels = cluster(points, max(100, 2 * problem.n_starts), problem.rng)
        members = np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
        centres = np.array([points[rows].mean(axis=0) for rows in members])
        stats = {
            c: {"population": len(rows), "frames": [SimpleNamespace(features=centres[c])]}
            for c, rows in enumerate(members)
        }
        if self.name == "ma_reap":
            chosen = self._reap(problem, points, members, centres, stats)
        else:
            options = {"random_state": problem.rng.integers(2**31)} if self.name == "random" else {}
            chosen = get_policy(self.name, **options).select_clusters(stats, problem.n_starts)
        return [
            members[c][np.square(points[members[c]] - centres[c]).sum(axis=1).argmin()]
            for c in chosen
        ]

    def _reap(self, problem, points, members, centres, stats):
        """Two agents share the segments, and pick the best third of the least visited clusters."""
        from adaptivepy.policies.ma_reap import MaReapPolicy

        agents = problem.analysis.table.segment_of % 2
        for c, rows in enumerate(members):
            # It needs only each agent's share of a cluster, and the features' means and spreads.
            sample = rows[:: len(points) // 10_000 + 1]
            stats[c]["frames"] = [
                SimpleNamespace(features=points[row], traj_id=agents[row]) for row in sample
            ]
        count = problem.n_starts // 4
        policy = MaReapPolicy(
            {"a": ["0"], "b": ["1"]}, ["0", "1"], centres, 3 * count, self.weights
        )
        chosen = policy.select_clusters(stats, count)
        self.weights = np.array(list(policy.last_weights.values()))
        return chosen


def build(policy, system, random_seed):
    if policy in ("default", "selection-off"):
        selector = {"name": "all"} if policy == "selection-off" else None
        return MemoryCampaign(system, random_seed, selector=selector)
    if policy.startswith("adaptivepy-"):
        return PeerCampaign(system, random_seed, AdaptivePy(policy.removeprefix("adaptivepy-")))
    campaign = PeerCampaign(system, random_seed, {"name": policy})
    campaign.seeder = campaign.seeder.provider
    return campaign
