"""Saves providers' state, a nest of JSON values and arrays, without pickle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from adaptive_fs.errors import PluginError
from adaptive_fs.store.files import Committed, write_json
from adaptive_fs.values import State

_ARRAY = "$array"
_FLOAT = "$float"


def write_state(folder: Path, state: State) -> None:
    """Save ``state`` as state.json and state.npz, or refuse what is not plain data."""
    arrays: dict[str, Any] = {}

    def encode(value: Any, place: str) -> Any:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            key = str(len(arrays))
            arrays[key] = value
            return {_ARRAY: key}
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, float) and not np.isfinite(value):
            return {_FLOAT: str(value)}
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, list | tuple):
            return [encode(item, place) for item in value]
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {key: encode(item, f"{place}.{key}") for key, item in value.items()}
        raise PluginError(
            f"{place} is a {type(value).__name__} that cannot be saved; a plugin's state may "
            "hold only arrays, numbers, text, lists, and dicts with text keys"
        )

    write_json(folder / "state.json", encode(state, "state"))
    np.savez(folder / "state.npz", **arrays)


def read_state(folder: Committed) -> State:
    """Return what ``write_state`` saved. Tuples come back as lists."""
    with np.load(folder.file("state.npz")) as arrays:

        def decode(value: Any) -> Any:
            if isinstance(value, list):
                return [decode(item) for item in value]
            if not isinstance(value, dict):
                return value
            if value.keys() == {_ARRAY}:
                return arrays[value[_ARRAY]]
            if value.keys() == {_FLOAT}:
                return float(value[_FLOAT])
            return {key: decode(item) for key, item in value.items()}

        return decode(folder.json("state.json"))
