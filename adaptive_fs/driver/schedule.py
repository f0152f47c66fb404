"""Turns the times in [sampling] into whole numbers of steps and frames."""

import math

from adaptive_fs.config import SamplingSettings
from adaptive_fs.errors import InputError
from adaptive_fs.options import TIME
from adaptive_fs.store.plans import Schedule
from adaptive_fs.store.system import PreparedSystem

_DEFAULT_LENGTHS = ((60, 20.0), (400, 200.0), (math.inf, 2000.0))  # (most solute atoms, ps)
_DEFAULT_FRAMES = 100
_LEAST_DEFAULT_INTERVAL_STEPS = 25
_MOST_FRAMES = 1_000_000
_MOST_STEPS = 10**11
# Steps × atoms in a part: a few minutes' work. A GPU is no faster below about 10,000 atoms.
_PART_WORK = {"cpu": (3e7, 1), "gpu": (5e10, 10_000)}
_MOST_COORDINATES_IN_A_PART = 2e7


def _is_multiple(time: float, unit: float) -> bool:
    return round(time / unit) >= 1 and math.isclose(time / unit, round(time / unit), rel_tol=1e-9)


def _count(time: float, unit: float, key: str, unit_name: str) -> int:
    count = max(round(time / unit), 1)
    if not _is_multiple(time, unit):
        raise InputError(
            f"sampling.{key}: {TIME.format(time)} is not a multiple of the {unit_name}, "
            f'{TIME.format(unit)}; the nearest is "{TIME.format(count * unit)}"'
        )
    return count


def fit_timestep(timestep: float, sampling: SamplingSettings) -> float:
    """Shorten a default timestep, if need be, so that the user's times are whole steps."""
    time = sampling.frame_interval or sampling.length
    if time is None or time < timestep or _is_multiple(time, timestep):
        return timestep
    return time / math.ceil(time / timestep)


def default_length(prepared: PreparedSystem) -> float:
    return next(length for atoms, length in _DEFAULT_LENGTHS if len(prepared.solute) <= atoms)


def resolve_times(sampling: SamplingSettings, prepared: PreparedSystem) -> SamplingSettings:
    """Fill in and check ``length``, ``frame_interval`` and ``whole_interval``."""
    timestep = prepared.timestep
    if sampling.length and sampling.length / timestep > _MOST_STEPS:
        raise InputError(f"sampling.length is over {_MOST_STEPS:,} steps; check its unit")
    if sampling.frame_interval:
        steps = _count(sampling.frame_interval, timestep, "frame_interval", "timestep")
    elif sampling.length:
        total = _count(sampling.length, timestep, "length", "timestep")
        # Frames a few steps apart add nothing, but a trial run still needs several.
        most = max(total // _DEFAULT_FRAMES, min(_LEAST_DEFAULT_INTERVAL_STEPS, total // 5), 1)
        fewest = math.ceil(total / most)
        counts = range(fewest, min(total, _MOST_FRAMES) + 1)
        steps = total // next((count for count in counts if total % count == 0), total)
    else:
        steps = max(round(default_length(prepared) / _DEFAULT_FRAMES / timestep), 1)
    interval = steps * timestep
    if sampling.length:
        frames = _count(sampling.length, interval, "length", "frame interval")
    else:
        frames = max(round(default_length(prepared) / interval), _DEFAULT_FRAMES // 10)
    if frames > _MOST_FRAMES:
        raise InputError(
            f"sampling: a segment would have {frames:,} frames, and the limit is "
            f"{_MOST_FRAMES:,}; lengthen frame_interval"
        )
    whole_every = min(10, max(frames // 5, 1))
    if sampling.whole_interval:
        whole_every = _count(sampling.whole_interval, interval, "whole_interval", "frame interval")
    if sampling.checkpoint_interval:
        _count(sampling.checkpoint_interval, interval, "checkpoint_interval", "frame interval")
    counts_by_key = {"frame_interval": 1, "length": frames, "whole_interval": whole_every}
    times = {key: TIME.parse(TIME.format(n * interval)) for key, n in counts_by_key.items()}
    return sampling.model_copy(update=times)


def steps_in_a_part(prepared: PreparedSystem, platform: str) -> float:
    work, least_atoms = _PART_WORK["cpu" if platform in ("CPU", "Reference") else "gpu"]
    return work / max(prepared.n_atoms, least_atoms)


def make_schedule(sampling: SamplingSettings, prepared: PreparedSystem, platform: str) -> Schedule:
    """Count resolved times. No clock takes part, since a part begins a new random stream."""
    assert sampling.frame_interval and sampling.length and sampling.whole_interval
    steps = round(sampling.frame_interval / prepared.timestep)
    length = round(sampling.length / sampling.frame_interval)
    whole_every = round(sampling.whole_interval / sampling.frame_interval)
    if sampling.checkpoint_interval:
        part_length = round(sampling.checkpoint_interval / sampling.frame_interval)
    else:
        saved_atoms = len(prepared.solute) + prepared.solvated * prepared.n_atoms / whole_every
        most = min(
            steps_in_a_part(prepared, platform) / steps,
            _MOST_COORDINATES_IN_A_PART / saved_atoms,
        )
        part_length = math.ceil(length / math.ceil(length / max(most, 1)))
    return Schedule(steps, length, min(part_length, length), whole_every)
