"""What a feature's name says about it.

Names look like ``sin(phi ALA2)``, ``distance(ALA2 CA, B:GLY7A CA)`` and
``distance(ligand BEN224, ASP171 CA)``. Inside the brackets, commas part the places involved.
"""

import re
from collections.abc import Iterable, Sequence
from typing import Literal

from adaptive_fs.errors import InputError, suggest

_NAME = re.compile(r"(sin|cos|distance|contact|rmsd)\((.+)\)")
_LIGAND = "ligand"


def torsion_names(torsion: str) -> tuple[str, str]:
    """Return the names of the sine and the cosine of a torsion such as ``phi ALA2``."""
    return f"sin({torsion})", f"cos({torsion})"


def distance_name(first: str, second: str) -> str:
    """Name the distance between two places, each an atom's label or a ligand or group."""
    return f"distance({first}, {second})"


def ligand_place(residue: str) -> str:
    """Name a ligand's centre, given its residue's label."""
    return f"{_LIGAND} {residue}"


def group_place(kind: Literal["base", "chain", "group"], name: str) -> str:
    """Name the centre of a base, a chain or a group."""
    return f"{kind} {name}"


def contact_name(first: str, second: str) -> str:
    """Name the contact between two residues, given their labels."""
    return f"contact({first}, {second})"


def torsion_of(name: str) -> tuple[str, Literal["sin", "cos"]] | None:
    """Return the torsion that ``name`` is the sine or the cosine of, or None."""
    match = _NAME.fullmatch(name)
    if not match or match[1] not in ("sin", "cos"):
        return None
    return match[2], "sin" if match[1] == "sin" else "cos"


def residues_of(name: str) -> list[str]:
    """Return the labels of the residues that a feature involves; none if its name does not say."""
    match = _NAME.fullmatch(name)
    if not match:
        return []
    places = [place.split() for place in match[2].split(", ")]
    if match[1] == "contact":
        return match[2].split(", ") if all(len(words) == 1 for words in places) else []
    if match[1] == "rmsd":
        return places[0][1:2] if places[0][:1] == [_LIGAND] and len(places) > 1 else []
    if any(len(words) < 2 for words in places):
        return []
    if match[1] == "distance":
        places = [words for words in places if words[0] not in ("chain", "group")]
        labels = [words[1] if words[0] in (_LIGAND, "base") else words[0] for words in places]
    else:
        # A torsion starts with its kind: "phi ALA2", or "torsion ALA2 N, ALA2 CA, ...".
        labels = [places[0][1], *(words[0] for words in places[1:])]
    return list(dict.fromkeys(labels))


def ligand_distances(names: Sequence[str]) -> list[int]:
    """Return the columns that are distances from a ligand to the protein."""
    return [i for i, name in enumerate(names) if name.startswith(f"distance({_LIGAND} ")]


def columns_named(names: Sequence[str], wanted: Iterable[str]) -> list[int]:
    """Return the columns of names as users type them, in any letter case and spacing.

    A torsion, such as ``phi ALA2``, stands for its sine and its cosine.
    """
    wanted = list(wanted)
    exact = {name: [column] for column, name in enumerate(names)} if wanted else {}
    loose: dict[str, list[int]] = {}
    if not exact.keys() >= set(wanted):
        for column, name in enumerate(names):
            torsion = torsion_of(name)
            for spelling in (name, *(torsion or ())[:1]):
                loose.setdefault(_folded(spelling), []).append(column)
    columns = []
    for name in wanted:
        found = exact.get(name) or loose.get(_folded(str(name)))
        if not found:
            raise InputError(f"there is no feature {name!r}; {suggest(str(name), names)}")
        columns += found
    return list(dict.fromkeys(columns))


def _folded(name: str) -> str:
    return "".join(name.split()).casefold()


def torsion_groups(names: Sequence[str]) -> list[int]:
    """Return a group number for each feature, shared only by the sine and cosine of a torsion."""
    first: dict[str | int, int] = {}
    torsions = map(torsion_of, names)
    return [first.setdefault(t[0] if t else i, i) for i, t in enumerate(torsions)]
