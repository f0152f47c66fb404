"""Building blocks for options that users type: strict models, quantities and file paths."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args, get_origin

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
)

from adaptive_fs.errors import InputError, suggest


class Options(BaseModel):
    """Settings that cannot change once read, and that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


_NUMBER_AND_UNIT = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*?)\s*")


class Dimension:
    """Reads text such as ``"4 fs"`` into a float in the package's unit, and writes it back.

    ``factors`` gives the size of each accepted unit; the first is the package's own.
    """

    def __init__(self, what: str, example: str, factors: dict[str, float]) -> None:
        self.what, self.example, self.factors = what, example, factors
        self.unit = next(iter(factors))
        self._by_folded = {unit.casefold(): factor for unit, factor in factors.items()}

    def parse(self, text: Any) -> float:
        """Return a quantity's size in the package's unit."""
        match = _NUMBER_AND_UNIT.fullmatch(text) if isinstance(text, str) else None
        if not match or not match[2] or match[2][0] in ",.":
            raise InputError(
                f'{text!r} is not {self.what} with a unit; write it like "{self.example}"'
            )
        unit = "".join(match[2].split()).casefold()
        factor = self._by_folded.get(unit) or self._by_folded.get(_abbreviate(unit))
        if factor is None:
            raise InputError(
                f"'{match[2]}' is not a unit of {self.what}; {suggest(unit, self.factors)}"
            )
        # Rounding makes "0.1 ns" and "100 ps" the same float.
        value = float(f"{float(match[1]) * factor:.12g}")
        if not math.isfinite(value):
            raise InputError(f"'{text}' is too large")
        return value

    def format(self, value: float) -> str:
        """Return text that ``parse`` reads as ``value``."""
        return f"{value:.12g} {self.unit}"


_SPELT_OUT = {
    "femtosecond": "fs",
    "picosecond": "ps",
    "nanosecond": "ns",
    "microsecond": "us",
    "μs": "us",
    "nanometer": "nm",
    "nanometre": "nm",
    "angstrom": "a",
    "å": "a",
    "kelvin": "k",
    "dalton": "da",
}


def _abbreviate(unit: str) -> str:
    for word, symbol in _SPELT_OUT.items():
        unit = re.sub(f"{word}s?", symbol, unit)
    return re.sub(r"^(?:1/)?(\w+?)\^?-1$", r"/\1", unit).replace("1/", "/")


TIME = Dimension("a time", "20 ps", {"ps": 1, "fs": 1e-3, "ns": 1e3, "us": 1e6})
RATE = Dimension("a rate", "1/ps", {"/ps": 1, "/fs": 1e3, "/ns": 1e-3})
LENGTH = Dimension("a length", "1 nm", {"nm": 1, "A": 0.1, "pm": 1e-3})
TEMPERATURE = Dimension("a temperature", "300 K", {"K": 1})
MASS = Dimension("a mass", "3 amu", {"amu": 1, "Da": 1, "u": 1})
PRESSURE = Dimension("a pressure", "1 bar", {"bar": 1, "atm": 1.01325})
CONCENTRATION = Dimension("a concentration", "0.15 M", {"M": 1, "mM": 1e-3, "molar": 1})
ENERGY = Dimension(
    "an energy",
    "1 kcal/mol",
    {"kJ/mol": 1, "kcal/mol": 4.184, "eV": 96.48533212, "hartree": 2625.4996395},
)
STIFFNESS = Dimension(
    "a force constant",
    "1000 kJ/mol/nm^2",
    {
        f"{energy}/{length}{square}": size / area
        for square in ("^2", "2", "²", "**2")
        for energy, size in (("kJ/mol", 1), ("kcal/mol", 4.184))
        for length, area in (("nm", 1), ("A", 0.01))
    },
)
WALL_TIME = Dimension("a clock time", "10 min", {"s": 1, "min": 60, "h": 3600})

Time = Annotated[float, BeforeValidator(TIME.parse), PlainSerializer(TIME.format)]
Rate = Annotated[float, BeforeValidator(RATE.parse), PlainSerializer(RATE.format)]
Length = Annotated[float, BeforeValidator(LENGTH.parse), PlainSerializer(LENGTH.format)]
Temperature = Annotated[
    float, BeforeValidator(TEMPERATURE.parse), PlainSerializer(TEMPERATURE.format)
]
Mass = Annotated[float, BeforeValidator(MASS.parse), PlainSerializer(MASS.format)]
Pressure = Annotated[float, BeforeValidator(PRESSURE.parse), PlainSerializer(PRESSURE.format)]
Concentration = Annotated[
    float, BeforeValidator(CONCENTRATION.parse), PlainSerializer(CONCENTRATION.format)
]
Energy = Annotated[float, BeforeValidator(ENERGY.parse), PlainSerializer(ENERGY.format)]
Stiffness = Annotated[float, BeforeValidator(STIFFNESS.parse), PlainSerializer(STIFFNESS.format)]
WallTime = Annotated[float, BeforeValidator(WALL_TIME.parse), PlainSerializer(WALL_TIME.format)]


class FileFinder:
    """Turns a path as typed into a file, and a file into the name that it is saved under.

    Pass one as ``context={"files": finder}`` when validating or dumping options.
    """

    def __init__(self, base: Path = Path()) -> None:
        self.base = base

    def find(self, typed: str) -> Path:
        """Return the absolute path of a file, or refuse it and suggest a neighbour."""
        path = self.base / Path(typed).expanduser()
        if path.is_file():
            return path.absolute()
        if path.is_dir():
            raise InputError(f"'{path}' is a folder; name a file in it")
        folder = path.parent
        if not folder.is_dir():
            raise InputError(f"there is no folder '{folder}' to hold '{path.name}'")
        neighbours = [file.name for file in folder.iterdir() if file.is_file()]
        raise InputError(f"there is no file '{path}'; {suggest(path.name, neighbours)}")

    def name(self, file: Path) -> str:
        return str(file)


class BareNames(FileFinder):
    """Saves a file under its name alone, which keeps absolute paths out of saved results."""

    def name(self, file: Path) -> str:
        return file.name


def file_finder(info: ValidationInfo | SerializationInfo) -> FileFinder:
    """Return the finder in pydantic's context, or else one for the working folder."""
    return (info.context or {}).get("files") or FileFinder()


def _find_file(typed: Any, info: ValidationInfo) -> Path:
    if not isinstance(typed, str | Path):
        raise InputError(f"{typed!r} is not a path; put a file's name in quotes")
    return file_finder(info).find(str(typed))


def _name_file(file: Path, info: SerializationInfo) -> str:
    return file_finder(info).name(file)


InputFile = Annotated[Path, BeforeValidator(_find_file), PlainSerializer(_name_file)]
"""An option that names a file, relative to the config. A campaign keeps its own copy."""


Model = TypeVar("Model", bound=BaseModel)
_PLAINER = {
    "model_type": "should be a table",
    "dict_type": "should be a table",
    "list_type": "should be a list, written [a, b] or, for tables, [[name]]",
}


def validate(
    model: type[Model], table: Mapping[str, Any], where: str = "", files: FileFinder | None = None
) -> Model:
    """Build ``model`` from a config table, or raise a one-line ``InputError``.

    Unknown keys are refused even where the model would ignore them, as plugins' do by default.
    """
    _refuse_unknown_keys(model, table, where, _homes(model, where))
    try:
        return model.model_validate(table, context={"files": files})
    except ValidationError as error:
        problem = error.errors()[0]
        # Besides keys, pydantic's location names the members of a union that it tried.
        keys = [key for key in problem["loc"] if isinstance(key, str) and key.isidentifier()]
        place = ".".join(filter(None, [where, *keys])) or "config"
        if problem["type"] == "missing":
            raise InputError(f"{place} is required; add it") from None
        if problem["type"] == "value_error":
            raise InputError(f"{place}: {problem['ctx']['error']}") from None
        if problem["type"] == "literal_error":
            hint = suggest(str(problem["input"]), re.findall("'(.*?)'", problem["ctx"]["expected"]))
            raise InputError(f"{place}: {problem['input']!r} is not a choice; {hint}") from None
        demand = _PLAINER.get(problem["type"]) or problem["msg"].removeprefix("Input ")
        raise InputError(f"{place}: {demand}, not {problem['input']!r}") from None


def _homes(model: type[BaseModel], where: str = "") -> dict[str, str]:
    """Map each key of ``model``, and of the tables within it, to its dotted place."""
    homes: dict[str, str] = {}
    for name, field in model.model_fields.items():
        place = f"{where}.{name}" if where else name
        for nested in _nested_models(field.annotation):
            homes = _homes(nested, place) | homes
        homes[name] = place
    return homes


def _refuse_unknown_keys(
    model: type[BaseModel], table: Any, where: str, homes: Mapping[str, str]
) -> None:
    for item in table if isinstance(table, list) else ():
        _refuse_unknown_keys(model, item, where, homes)
    if not isinstance(table, Mapping):
        return
    fields = {field.alias or name: field for name, field in model.model_fields.items()}
    for key, value in table.items():
        place = f"{where}.{key}" if where else key
        if key in fields:
            for nested in _nested_models(fields[key].annotation):
                _refuse_unknown_keys(nested, value, place, homes)
        elif model.model_config.get("extra") != "allow":
            hint = f"did you mean '{homes[key]}'?" if key in homes else suggest(str(key), fields)
            if key in homes and "." not in homes[key]:
                hint += " It goes above the first table."
            raise InputError(f"there is no key '{place}'; {hint}")


def _nested_models(annotation: Any) -> list[type[BaseModel]]:
    """Return the model that a field holds, unless a union leaves it open which."""
    members = [m for m in get_args(annotation) or [annotation] if m is not type(None)]
    if len(members) == 1 and get_origin(members[0]) is list:
        return _nested_models(members[0])
    is_model = len(members) == 1 and isinstance(members[0], type)
    return members if is_model and issubclass(members[0], BaseModel) else []
