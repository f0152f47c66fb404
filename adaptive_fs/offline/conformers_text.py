"""The XYZ and SDF formats."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

import numpy as np

from adaptive_fs.energy.checks import MOST_ATOMS, check_size
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.elements import SYMBOLS

_ELEMENTS = {symbol.lower(): number for number, symbol in enumerate(SYMBOLS) if number}
_ELEMENTS |= {str(number): number for number in _ELEMENTS.values()} | {"d": 1}
_FIELD = re.compile(r"""([A-Za-z_][\w-]*)\s*[=:]\s*(?:"([^"]*)"|'([^']*)'|(\S+))""")
_UNIT = re.compile(r"\s*(kJ/mol|kcal/mol|eV|hartree)\b", re.IGNORECASE)
_OLD_STYLE_CHARGES = {"1": 3, "2": 2, "3": 1, "5": -1, "6": -2, "7": -3}

Line = tuple[int, str]


@dataclass(frozen=True)
class Record:
    """One conformer, in nm, with its named fields in lower case.

    ``energy_unit`` is set where the format's convention fixes it.
    """

    place: str
    atomic_numbers: np.ndarray
    xyz: np.ndarray
    fields: dict[str, str]
    energy_unit: str | None = None


def number(text: str) -> float:
    """Read a number, as Fortran too writes it; NaN if it is none."""
    try:
        return float(text.lower().replace("d", "e"))
    except ValueError:
        return np.nan


def _atoms(name: str, rows: list[tuple[Line, str, list[str]]]) -> tuple[np.ndarray, np.ndarray]:
    """Convert each line's element and coordinates in Å."""
    numbers, xyz = [], []
    for (line_number, text), symbol, coordinates in rows:
        # Some programs number their atoms, as in "C12".
        element = _ELEMENTS.get(symbol.lower().rstrip("0123456789") or symbol)
        position = [number(word) / 10 for word in coordinates]
        if element is None or len(position) != 3 or not abs(sum(position)) < np.inf:
            raise InputError(
                f"'{name}' line {line_number}: '{text.strip()[:60]}' is not an element with three "
                "coordinates; check it, and the conformer's number of atoms"
            )
        numbers.append(element)
        xyz.append(position)
    return np.array(numbers), np.array(xyz)


def _atom_count(place: str, text: str) -> int:
    count = number(text)
    if not (count.is_integer() and count > 0):
        raise InputError(f"{place}: expected a number of atoms, not '{text.strip()[:60]}'")
    check_size(int(count), MOST_ATOMS, "the surrogate")
    return int(count)


def _cut_short(place: str) -> InputError:
    return InputError(f"{place} is cut short; complete or remove it")


def read_xyz(text: Iterable[str], name: str) -> Iterator[Record]:
    lines = enumerate(text, 1)
    for line_number, first in lines:
        if not first.strip():
            continue
        count = _atom_count(f"'{name}' line {line_number}", first)
        place = f"the conformer at '{name}' line {line_number}"
        fields, unit = _comment(next(lines, (0, ""))[1])
        body = list(islice((line for line in lines if line[1].strip()), count))
        if len(body) < count:
            raise _cut_short(place)
        element, position = _columns(place, fields.pop("properties", "species:S:1:pos:R:3"))
        words = [line[1].split() for line in body]
        rows = [
            (line, "".join(w[element]), w[position]) for line, w in zip(body, words, strict=True)
        ]
        yield Record(place, *_atoms(name, rows), fields, unit)


def _comment(line: str) -> tuple[dict[str, str], str | None]:
    """Return the fields of an XYZ comment, and the unit that its writer uses for energies."""
    fields = {}
    for match in _FIELD.finditer(line):
        unit = _UNIT.match(line, match.end())
        value = match[2] or match[3] or match[4] or ""
        fields[match[1].lower()] = f"{value} {unit[1]}" if unit else value
    # CREST and others write the energy alone.
    if np.isfinite(number(line)) and "." in line:
        fields["energy"] = line.strip()
    return fields, "eV" if "properties" in fields else "hartree" if "xtb" in fields else None


def _columns(place: str, properties: str) -> tuple[slice, slice]:
    """Find the elements and positions among the columns of extended XYZ."""
    words, columns, first = properties.lower().split(":"), {}, 0
    for column, width in zip(words[::3], words[2::3], strict=False):
        columns[column] = slice(first, first := first + (int(width) if width.isdecimal() else 0))
    element = columns.get("species") or columns.get("z")
    if not (element and "pos" in columns):
        raise InputError(f"{place}: Properties must name the columns species and pos")
    return element, columns["pos"]


def read_sdf(text: Iterable[str], name: str) -> Iterator[Record]:
    lines = enumerate(text, 1)
    while block := list(takewhile(lambda line: not line[1].startswith("$$$$"), lines)):
        if not any(line.strip() for _, line in block):
            continue
        place = f"the conformer at '{name}' line {block[0][0]}"
        # The header is three lines long, but editors add and drop blank ones.
        tagged = (i for i, (_, line) in enumerate(block) if re.search("V[23]000", line.upper()))
        start = next(tagged, 3)
        end = next((i for i, (_, line) in enumerate(block) if line.split() == ["M", "END"]), 0)
        if end <= start:
            raise _cut_short(place)
        table = [line for line in block[start:end] if line[1].strip()]
        reader = _version_3000 if "V3000" in table[0][1].upper() else _version_2000
        rows, charge = reader(place, table)
        numbers, xyz = _atoms(name, rows)
        if start and block[max(start - 2, 0)][1][20:22] == "2D":
            raise InputError(f"{place} is a 2D drawing; give 3D coordinates")
        # Many writers leave formal charges out, so a total of 0 states nothing.
        fields = ({"charge": str(charge)} if charge else {}) | _data_items(block[end + 1 :])
        yield Record(place, numbers, xyz, fields)


def _version_2000(place: str, table: list[Line]) -> tuple[list[tuple[Line, str, list[str]]], int]:
    count = _atom_count(place, table[0][1][:3])
    atoms = table[1 : count + 1]
    if len(atoms) < count:
        raise _cut_short(place)
    rows = [
        (line, line[1][31:34].strip(), [line[1][k : k + 10] for k in (0, 10, 20)]) for line in atoms
    ]
    listed = [word for _, line in table if line.startswith("M  CHG") for word in line.split()[4::2]]
    old_style = [_OLD_STYLE_CHARGES.get(line[36:39].strip(), 0) for _, line in atoms]
    return rows, _total(place, listed) if listed else sum(old_style)


def _version_3000(place: str, table: list[Line]) -> tuple[list[tuple[Line, str, list[str]]], int]:
    marks = [i for i, (_, line) in enumerate(table) if re.search(r"(BEGIN|END)\s+ATOM", line)]
    if len(marks) != 2:
        raise _cut_short(place)
    atoms = table[marks[0] + 1 : marks[1]]
    _atom_count(place, str(len(atoms)))
    rows = [(line, "".join(line[1].split()[3:4]), line[1].split()[4:7]) for line in atoms]
    return rows, _total(place, re.findall(r"CHG=(\S+)", "".join(line for _, line in atoms)))


def _total(place: str, charges: list[str]) -> int:
    total = sum(map(number, charges), 0.0)
    if not total.is_integer():
        raise InputError(f"{place} has formal charges that are not whole numbers")
    return int(total)


def _data_items(lines: list[Line]) -> dict[str, str]:
    items, key = {}, None
    for _, line in lines:
        if header := re.match(r">.*<(.+)>", line):
            key = header[1].strip().lower()
        elif key and line.strip():
            items[key], key = line.strip(), None
    return items
