"""Conditions on features, as typed under ``[states]``: ``q(native) > 0.8 and phi ALA2 < 0``."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.features.naming import columns_named, torsion_of
from adaptive_fs.kinetics.frames import FrameTable
from adaptive_fs.options import LENGTH

_NUMBER = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*([^\d\s]*)", re.IGNORECASE)
_DEGREES = ("°", "deg", "degree", "degrees")
_EXAMPLE = 'write it like "q(native) > 0.8", or "0 < phi ALA2 < 120 and rmsd(open) < 0.3"'


class Range(NamedTuple):
    """``low`` < a feature < ``high``. Two ``columns`` are a torsion's sine and cosine."""

    columns: tuple[int, ...]
    low: float
    high: float

    def values(self, table: FrameTable) -> np.ndarray:
        """Return the feature of every row; an angle in radians, on the turn nearest the range."""
        values = table.take(self.columns).T
        if len(values) == 1:
            return values[0]
        middle = (self.low + self.high) / 2
        return (np.arctan2(*values) - middle + np.pi) % (2 * np.pi) - np.pi + middle

    def excess(self, table: FrameTable) -> np.ndarray:
        """Return how far each row lies outside, in standard deviations; negative inside."""
        values = self.values(table)
        return np.maximum(self.low - values, values - self.high) / (values.std() or 1)


Condition = list[list[Range]]
"""Alternatives, in each of which all the ranges hold."""


def read_condition(text: str, names: Sequence[str]) -> Condition:
    """Read comparisons of the features ``names``, joined by ``and`` and, more loosely, ``or``."""
    text = text.replace("−", "-").replace("≤", "<").replace("≥", ">")
    return [
        [_read_range(clause, names) for clause in _split(alternative, r"\band\b")[::2]]
        for alternative in _split(text, r"\bor\b")[::2]
    ]


def excess(condition: Condition, table: FrameTable) -> np.ndarray:
    """Return how far each row is from meeting the condition; negative if it does."""
    return np.min([np.max([r.excess(table) for r in ranges], axis=0) for ranges in condition], 0)


def _split(text: str, pattern: str) -> list[str]:
    """Split at ``pattern``, keeping what it matched, but not within a feature's brackets."""
    pieces, start = [], 0
    for match in re.finditer(pattern, text, re.IGNORECASE):
        if text.count("(", 0, match.start()) == text.count(")", 0, match.start()):
            pieces += [text[start : match.start()].strip(), match[0]]
            start = match.end()
    return [*pieces, text[start:].strip()]


def _read_range(clause: str, names: Sequence[str]) -> Range:
    pieces = _split(clause, r"[<>]=?")
    sides, signs = pieces[::2], pieces[1::2]
    places = [place for place, side in enumerate(sides) if not _NUMBER.fullmatch(side)]
    if places not in {2: ([0], [1]), 3: ([1],)}.get(len(sides), ()) or not all(sides):
        raise InputError(f"cannot read '{clause}'; {_EXAMPLE}")
    place = places[0]
    columns = columns_named(names, [sides[place]])
    is_angle = len(columns) == 2 and all(torsion_of(names[column]) for column in columns)
    if len(columns) > 1 and not is_angle:
        raise InputError(f"'{sides[place]}' fits several features; mind the letter case")
    columns.sort(key=lambda column: not names[column].startswith("sin("))
    bounds = {}
    for gap, sign in enumerate(signs):
        is_before = gap < place
        limit = _read_limit(sides[gap if is_before else gap + 1], is_angle)
        bounds["low" if is_before == sign.startswith("<") else "high"] = limit
    widest = math.pi if is_angle else math.inf
    low, high = bounds.get("low", -widest), bounds.get("high", widest)
    if len(bounds) < len(signs) or low >= high:
        hint = ", and pass 180° as in 120 < psi ALA2 < 210" * is_angle
        raise InputError(f"'{clause}' can never hold; put the lower limit first{hint}")
    return Range(tuple(columns), low, high)


def _read_limit(text: str, is_angle: bool) -> float:
    match = _NUMBER.fullmatch(text)
    assert match
    if not is_angle:
        return LENGTH.parse(text) if match[2] else float(match[1])
    if match[2] and match[2].casefold() not in _DEGREES:
        raise InputError(f"'{text}' is not an angle; give it in degrees")
    return math.radians(float(match[1]))
