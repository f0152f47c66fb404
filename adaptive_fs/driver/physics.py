"""Refuses a change that would mix two ensembles in one campaign."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from adaptive_fs.config import Table
from adaptive_fs.engine.includes import included_files
from adaptive_fs.engine.settings import SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.store.inputs import InputCopies

_MEND = "but a campaign's physics cannot change; restore it{}, or start anew in another folder"


def differences(old: Any, new: Any, place: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yield (dotted key, old, new) for each setting that differs; a swap is one difference."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        keys = ["name"] if old.get("name") != new.get("name") else dict.fromkeys([*old, *new])
        for key in keys:
            yield from differences(old.get(key), new.get(key), f"{place}.{key}".lstrip("."))
    elif old != new:
        yield place, old, new


def require_same_settings(founded: Table, wanted: Table) -> None:
    """Compare the tables in ``wanted`` with those that the campaign was ``founded`` with."""
    # Spelling out a default changes nothing.
    defaults = {f"dynamics.{key}": value for key, value in founded["resolved_dynamics"].items()}
    for key, old, new in differences({key: founded[key] for key in wanted}, wanted):
        if old is not None or new != defaults.get(key):
            was = defaults.get(key, "unset") if old is None else old
            now = "unset" if new is None else new
            raise InputError(f"{key} was {was} and is now {now}, {_MEND.format('')}")


def name_includes(system: SystemSettings, files: InputCopies) -> list[list[str]]:
    """Return [its parent's copy, its name there, its own copy] for each included file."""
    found = included_files(system)
    return [[files.name(parent), name, files.name(file)] for parent, name, file in found]


def require_same_includes(founded: Table, system: SystemSettings, files: InputCopies) -> None:
    copies = {(parent, name): copy for parent, name, copy in founded.get("included", [])}
    for parent, name, copy in name_includes(system, files):
        # Where a copy stands in for a file, what lies around it is not the user's.
        if files.is_original(parent) and copies.get((parent, name), copy) != copy:
            mend = _MEND.format(f" from the campaign's {copies[parent, name]}")
            raise InputError(
                f"'{name}', which '{Path(parent).name}' includes, has been edited, {mend}"
            )
