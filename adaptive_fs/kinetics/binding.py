"""A ligand's standard binding free energy, and its on and off rates."""

import math
from typing import NamedTuple

import numpy as np

from adaptive_fs.kinetics.model import TestedModel
from adaptive_fs.kinetics.problem import EstimationProblem, Model
from adaptive_fs.kinetics.sites import SITE_RADIUS, beyond
from adaptive_fs.kinetics.support import Interval, withheld

_STANDARD_VOLUME = 1.66053907  # nm³ for each molecule, at 1 M
_PICOSECOND = 1e-12
# In three times its mean search time, a site is found with a chance of 95%.
_SEARCHES = 3


class Binding(NamedTuple):
    """``free_energy`` is in kJ/mol at 1 M, ``on_rate`` in 1/(M·s) and ``off_rate`` in 1/s.

    ``state`` is the number of the bound state, if one is known.
    """

    free_energy: Interval = Interval()
    on_rate: Interval = Interval(low=0)
    off_rate: Interval = Interval(low=0)
    state: int | None = None

    @classmethod
    def unknown(cls, reason: str) -> "Binding":
        return cls(withheld(reason), withheld(reason, 0), withheld(reason, 0))


def estimate_binding(problem: EstimationProblem, model: Model) -> Binding:
    """K = (P_bound / P_bulk) V_bulk / V°, and the off rate is one over the time to the bulk.

    The on rate is one over the time from the bulk to the site, and over the ligand's concentration
    in the bulk meanwhile, which is P(bulk | not bound) / V_bulk. A wall U that acts in the bulk
    alone changes only that volume, to V_bulk = ∫ exp(−U / kT) dV.
    """
    partition, ligand = problem.partition, problem.question.ligand
    assert ligand
    bound, site, bulk = partition.labels == 0, partition.cores == 0, partition.cores == 1
    if not site.any():
        return Binding.unknown("the ligand has held no pose; run more epochs")
    if ligand.is_held:
        return Binding.unknown("a restraint that is no wall acts on the ligand; remove it")
    if ligand.walls and _is_site_walled_off(problem, site):
        return Binding.unknown("a wall reaches into the site; start anew with a wider one")
    molar = _STANDARD_VOLUME / ligand.bulk_volume
    energy = model.free_energy(bound, bulk)
    if energy.known:
        energy = Interval(*(end + math.log(molar) for end in energy)).times(problem.kt)
    in_bulk = float(model.weights[bulk].sum() / (model.weights[~bound].sum() or 1))
    search = model.passage_time(bulk, site)
    searched = (~bound).sum() * problem.history.frame_interval
    is_input = problem.regions and problem.regions.site and problem.regions.site.is_input
    is_convincing = searched > _SEARCHES * search.value and model.weights[bound].sum() > 0.5
    if problem.umbrella and not (is_input or is_convincing):
        return Binding.unknown(
            "the ligand did not start in this site, which is weak or was found early, so a better "
            "one may be unfound; run on, or start from the pose that you mean"
        )
    if ligand.is_cut_off:
        reason = "a wall closes some of the ways in and out; leave out its `to` and `most`"
        return Binding.unknown(reason)._replace(free_energy=energy, state=0)
    waiting = model.time_in_bulk() if isinstance(model, TestedModel) else None
    on_rate = (waiting or search.times(in_bulk or 1)).times(_PICOSECOND * molar).inverse()
    off_rate = model.passage_time(site, bulk).times(_PICOSECOND).inverse()
    return Binding(energy, on_rate, off_rate, 0)


def _is_site_walled_off(problem: EstimationProblem, site: np.ndarray) -> bool:
    ligand, table, trajectories = (
        problem.question.ligand,
        problem.table,
        problem.history.trajectories,
    )
    assert ligand and trajectories
    row = site.argmax()
    frame = trajectories[int(table.segment_of[row])][int(table.age[row])]
    xyz, box = frame.xyz[0], frame.unitcell_vectors[0]
    reaches = (beyond(wall, xyz[list(wall.first)].mean(axis=0), xyz, box) for wall in ligand.walls)
    return bool(max(reaches) > -SITE_RADIUS)
