"""Puts estimates into words for the terminal."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from adaptive_fs.kinetics.support import Interval

if TYPE_CHECKING:
    from adaptive_fs.kinetics.estimates import Estimates, MetastableState

_UNKNOWN = "not yet known"
_MOST_STATES_SHOWN = 10


def _figure(value: float) -> str:
    return f"{float(f'{value:.2g}'):g}"


def time_in_words(time: Interval) -> str:
    size = time.value if time.known else time.low
    if not size > 0:
        return _UNKNOWN
    power = min(max(int(math.log10(size) // 3), 0), 4)
    value, low, high = map(_figure, time.times(1000.0**-power))
    unit = ("ps", "ns", "µs", "ms", "s")[power]
    return (
        f"{value} {unit} ({low} to {high})" if time.known else f"{_UNKNOWN}, but above {low} {unit}"
    )


def energy_in_words(energy: Interval) -> str:
    if not energy.known:
        return _UNKNOWN
    return f"{energy.value:.1f} ± {max(energy.high - energy.value, 0.1):.1f} kJ/mol"


def _rate_in_words(rate: Interval, unit: str) -> str:
    return (
        f"{rate.value:.2g} {unit} ({rate.low:.2g} to {rate.high:.2g})" if rate.known else _UNKNOWN
    )


def _state_in_words(number: int, state: MetastableState, alone: bool) -> str:
    if not state.connected:
        facts = ["not yet connected both ways"]
    else:
        facts = [f"free energy {energy_in_words(state.free_energy)}" if number else "the lowest"]
    if state.population.known and not alone:
        facts.append(f"population {_figure(100 * state.population.value)}%")
    if not alone:
        facts.append(f"lifetime {time_in_words(state.lifetime)}")
    return f"  State {number}: {', '.join(facts)}; like {state.representative}."


def describe(estimates: Estimates) -> list[str]:
    states = estimates.states
    if not states:
        return [f"States and timescales are {_UNKNOWN}: {estimates.problem}."]
    plural = "s" * (len(states) > 1)
    if len(states) == 1 or any(state.lifetime.known for state in states):
        lines = [f"Found {len(states)} metastable state{plural}. Intervals are 95%."]
    else:
        lines = [f"Found {len(states)} candidate states, none of them yet shown to last."]
    shown = enumerate(states[:_MOST_STATES_SHOWN])
    lines += [_state_in_words(number, state, len(states) == 1) for number, state in shown]
    if len(states) > _MOST_STATES_SHOWN:
        lines.append(f"  And {len(states) - _MOST_STATES_SHOWN} more.")
    slowest, *others = estimates.timescale_intervals
    lines.append(f"Slowest timescale of what was found: {time_in_words(slowest)}.")
    if known := [time_in_words(time) for time in others if time.known]:
        lines.append(f"Faster timescales: {', '.join(known)}.")
    if estimates.n_twists:
        lines.append(
            f"The force field's energies of {estimates.n_twists:,} twisted frames helped to weigh "
            "the states."
        )
    if binding := estimates.binding:
        lines.append(
            f"Binding: standard free energy {energy_in_words(binding.free_energy)}, "
            f"on rate {_rate_in_words(binding.on_rate, '/(M s)')}, "
            f"off rate {_rate_in_words(binding.off_rate, '/s')}."
        )
    return lines
