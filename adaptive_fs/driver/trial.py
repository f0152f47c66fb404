"""A short trial must not fix the frame interval of the campaign that follows it."""

import logging

from adaptive_fs.config import SamplingSettings
from adaptive_fs.driver.schedule import default_length, resolve_times
from adaptive_fs.options import TIME
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.plans import read_plans
from adaptive_fs.store.system import PreparedSystem

log = logging.getLogger(__name__)

_LEAST_USEFUL_FRAMES = 10
_MOST_OF_THE_USUAL = 0.1


def _was_a_trial(
    directory: CampaignDirectory, interval: float, full: SamplingSettings, usual: float
) -> bool:
    """Say whether what ran, with frames ``interval`` ps apart, is next to nothing.

    It is, if no segment would fill ten frames of ``full``, and all are less than one of its epochs;
    and if the same holds against the ``usual`` length, however long the new segments are.
    """
    assert full.frame_interval and full.length
    started = (plan for plan in read_plans(directory) if directory.has_started(plan.epoch))
    lengths = [interval * p.schedule_of(start).length for p in started for start in p.starts]
    longest = min(_LEAST_USEFUL_FRAMES * full.frame_interval, _MOST_OF_THE_USUAL * usual)
    most = min(full.walkers * full.length, SamplingSettings().walkers * usual)
    return max(lengths, default=0) < longest and sum(lengths) < most


def interval_after_trial(
    directory: CampaignDirectory, prepared: PreparedSystem, interval: float, now: SamplingSettings
) -> float | None:
    """Return the default interval of ``now`` if it is to replace a trial's finer ``interval``."""
    bare = now.model_copy(update={"whole_interval": None, "checkpoint_interval": None})
    full = resolve_times(bare, prepared)
    assert full.frame_interval
    if (excess := round(full.frame_interval / interval, 6)) < 2:
        return None
    if _was_a_trial(directory, interval, full, default_length(prepared)):
        return full.frame_interval
    log.warning(
        "Frames stay %s apart, so an epoch takes %.0f times the disk that `check` forecasts",
        *(TIME.format(interval), excess),
    )
    return None
