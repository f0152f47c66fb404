"""The rules for pinned features, light enough to check before there are any data."""

from collections.abc import Sequence, Sized
from typing import Literal, get_args

from adaptive_fs.errors import InputError, suggest

Preset = Literal["default", "paper"]
PRESETS = get_args(Preset)


def check_preset(preset: str, pinned: Sized) -> None:
    if preset not in PRESETS:
        raise InputError(f"there is no preset '{preset}'; {suggest(str(preset), PRESETS)}")
    if preset == "paper" and len(pinned):
        raise InputError("the paper's procedure pins no features; use the default preset")


def pinned_columns(
    groups: Sequence[int], pinned: Sequence[int], n_features: int | None
) -> list[int]:
    """Return the ``pinned`` columns with the others of their groups, which must all fit."""
    wanted = {groups[column] for column in pinned}
    columns = [column for column, group in enumerate(groups) if group in wanted]
    if n_features is not None and len(columns) > n_features:
        raise InputError(
            f"{len(columns)} features are pinned, counting both halves of each torsion, but "
            f"n_features is {n_features}; raise it or pin fewer"
        )
    return columns


def kept_columns(
    groups: Sequence[int], pinned: Sequence[int], found: Sequence[int], n_features: int | None
) -> list[int]:
    """Return the pinned columns and, in order, as many of the ``found`` as fit beside them."""
    kept = pinned_columns(groups, pinned, n_features)
    for column in found:
        wider = pinned_columns(groups, [*kept, column], None)
        if n_features is None or len(wider) <= n_features:
            kept = wider
    return kept
