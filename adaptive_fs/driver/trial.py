"""A short trial must not fix the frame interval of the campaign that follows it."""

from adaptive_fs.config import SamplingSettings
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.plans import read_plans

_LEAST_USEFUL_FRAMES = 10


def was_a_trial(directory: CampaignDirectory, interval: float, full: SamplingSettings) -> bool:
    """Say whether what ran, with frames ``interval`` ps apart, is nothing beside ``full``.

    It is, if no segment would fill ten frames of ``full``, and all are less than one of its epochs.
    """
    assert full.frame_interval and full.length
    started = (plan for plan in read_plans(directory) if directory.has_started(plan.epoch))
    lengths = [interval * p.schedule_of(start).length for p in started for start in p.starts]
    return (
        max(lengths, default=0) < _LEAST_USEFUL_FRAMES * full.frame_interval
        and sum(lengths) < full.walkers * full.length
    )
