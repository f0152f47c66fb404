"""Finds the runs and topologies in a folder that is in HTMD's layout, or in none."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Self

from adaptive_fs.errors import InputError
from adaptive_fs.io.runs import Run, natural_key, number_of, with_lineage
from adaptive_fs.io.trajectories import (
    TRAJECTORY_SUFFIXES,
    WITH_TOPOLOGY,
    Piece,
    count_frames,
    readable_file,
)
from adaptive_fs.molecules.files import suffix_of
from adaptive_fs.options import FileFinder
from adaptive_fs.text import open_text

_TOPOLOGY_SUFFIXES = (".pdb", ".cif", ".psf", ".prmtop", ".parm7", ".gro")
_USUAL_TOPOLOGY_NAMES = ("filtered", "structure", "topology")
_MDCRD_ROW = re.compile(r"([ 0-9-]{4}\.[0-9]{3}){3}")
_MOST_NAMED = 5
_GROMACS_PART = re.compile(r"\.part[0-9]+$")


def _listed(folder: Path) -> list[Path]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted((entry for entry in entries if not entry.name.startswith(".")), key=natural_key)


def _opening(file: Path, count: int) -> list[str]:
    with open_text(file, strict=False) as lines:
        return list(islice(lines, count))


def _trajectories(folder: Path) -> list[Path]:
    def is_one(file: Path) -> bool:
        if suffix_of(file) == ".crd" and file.is_file():  # which may also be one structure
            return bool(_MDCRD_ROW.match("".join(_opening(file, 2)[1:])))
        return suffix_of(file) in TRAJECTORY_SUFFIXES

    return list(filter(is_one, _listed(folder)))


def _pieces(files: Sequence[Path]) -> tuple[Path, ...]:
    """Return the consecutive files of a run, from those in its own folder.

    A file of a second format is one of them only if it carries on their numbering. Any other holds
    the same frames again, or velocities.
    """
    taken: dict[str, Path] = {}
    for suffix in dict.fromkeys(map(suffix_of, sorted(files, key=_preference))):
        series = {re.sub("[0-9]+", "", stem) for stem in taken}
        for file in files:
            if suffix_of(file) == suffix and (
                not series or re.sub("[0-9]+", "", file.stem) in series
            ):
                taken.setdefault(file.stem, file)
    return tuple(sorted(taken.values(), key=lambda file: natural_key(file.stem)))


def _has_models(file: Path, top: Path | None) -> bool:
    """Say whether a PDB, gro or XYZ file holds several frames, and is no topology or experiment."""
    if suffix_of(file) not in (".pdb", ".gro", ".xyz") or not file.is_file():
        return False
    if file.stem.lower() in _USUAL_TOPOLOGY_NAMES or (top and file.samefile(top)):
        return False
    is_measured = any(line.startswith("EXPDTA") for line in _opening(file, 200))
    return not is_measured and count_frames(file, 2) == 2


def _is_campaign(folder: Path) -> bool:
    return (folder / "campaign.json").exists()


def _topology_in(folders: Iterable[Path], runs: Collection[Path] = ()) -> Path | None:
    for folder in folders:
        files = [file for file in _listed(folder) if file not in runs]
        kinds = [[f for f in files if f.suffix.lower() == suffix] for suffix in _TOPOLOGY_SUFFIXES]
        usual = [f for kind in kinds for f in kind if f.stem.lower() in _USUAL_TOPOLOGY_NAMES]
        alone = [kind[0] for kind in kinds if len(kind) == 1]
        if found := usual or alone:
            return found[0]
    return None


@dataclass(frozen=True)
class HtmdFolders:
    """The four folders of a campaign in HTMD's layout, as paths. ``under`` gives the usual ones."""

    generators: Path
    input: Path
    data: Path
    filtered: Path

    @classmethod
    def under(cls, root: Path) -> Self:
        """Return generators/, input/, data/ and filtered/ in ``root``."""
        return cls(root / "generators", root / "input", root / "data", root / "filtered")

    def generator_folders(self) -> list[Path]:
        return [entry for entry in _listed(self.generators) if entry.is_dir()]

    def names(self) -> list[str]:
        """Return the name of every run, whether or not it has begun."""
        inputs = [entry for entry in _listed(self.input) if number_of(entry.name)]
        entries = [*inputs, *_listed(self.data), *_listed(self.filtered)]
        return sorted({entry.name for entry in entries if entry.is_dir()}, key=natural_key)

    def last_epoch(self) -> int:
        """Return the highest epoch in any run's name, or 0."""
        return max(
            (number.epoch for name in self.names() if (number := number_of(name))), default=0
        )

    def run(self, name: str, unfiltered: bool) -> Run:
        """Return a run from filtered/, unless data/ has more of it or is preferred."""
        whole, filtered = (_pieces(_trajectories(f / name)) for f in (self.data, self.filtered))
        # Filtering lags behind a run that has grown by a file.
        if len(whole) > len(filtered) or (unfiltered and len(whole) == len(filtered)):
            return Run.unfiltered(name, whole)
        return Run(name, filtered, whole if len(whole) == len(filtered) else ())

    def whole_topology(self) -> Path | None:
        """Return a file that describes the atoms in data/, if one can be told."""
        folders = [*_listed(self.input), *self.generator_folders(), *_listed(self.data)]
        return _topology_in([*folders, self.data.parent])


@dataclass(frozen=True)
class Source:
    """Runs, and the files that may describe their atoms: that with the fewest atoms first.

    ``notes`` names the trajectory files that belong to no run.
    """

    runs: Sequence[Run]
    topologies: Sequence[Path]
    htmd: HtmdFolders | None = None
    notes: Sequence[str] = ()

    @property
    def pieces(self) -> list[Piece]:
        return [piece for run in self.runs for piece in run.pieces]


def read_htmd(folders: HtmdFolders, top: Path | None = None, unfiltered: bool = False) -> Source:
    """Take each run from ``filtered/`` if it is there, unless ``unfiltered`` prefers ``data/``."""
    runs = [folders.run(name, unfiltered) for name in folders.names()]
    filtered = _topology_in([folders.filtered])
    # The whole system's topology is slow to read, so it is left out where no run needs it.
    needs_whole = not filtered or any(run.pieces and not run.is_filtered for run in runs)
    topologies = [filtered, top or (folders.whole_topology() if needs_whole else None)]
    places = {Path(str(run.pieces[0])).parent for run in runs if run.pieces}
    notes = _left_out([file for place in sorted(places) for file in _trajectories(place)], runs)
    return Source(with_lineage(runs), [file for file in topologies if file], folders, notes)


def _left_out(files: Sequence[Path], runs: Sequence[Run]) -> list[str]:
    stems = {Path(str(piece)).with_suffix("") for run in runs for piece in run.pieces}
    unused = [file for file in files if file.with_suffix("") not in stems]
    return [f"Left out, being of a second format in one run: {_some(unused)}."] if unused else []


def _some(files: Sequence[Path]) -> str:
    named = ", ".join(f"'{file.parent.name}/{file.name}'" for file in files[:_MOST_NAMED])
    return named + f" and {len(files) - _MOST_NAMED} more" * (len(files) > _MOST_NAMED)


def _walk(root: Path) -> Iterator[Path]:
    seen = set()
    for folder, inner, _ in os.walk(root, followlinks=True):
        place = Path(folder)
        if place.resolve() in seen or _is_campaign(place):
            inner.clear()
            continue
        seen.add(place.resolve())
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        yield place


def _group(files: Sequence[Path], root: Path) -> list[Run]:
    """Make each file a run, unless its name or its folder's says that it is part of one.

    Joining what merely shares a folder could invent transitions, and splitting only loses a few.
    """
    pieces = defaultdict(list)
    for file in sorted(files, key=natural_key):
        within = file.relative_to(root)
        if number_of(within.parent.name):
            pieces[within.parent.as_posix(), ""].append(file)
        else:
            name = _GROMACS_PART.sub("", within.with_suffix("").as_posix())
            pieces[name, "" if _GROMACS_PART.search(file.stem) else file.suffix].append(file)
    for (name, suffix), parts in list(pieces.items()):
        # GROMACS numbers only the continuations of a run.
        if not suffix and not parts[0].stem.endswith(".part0001"):
            parts += pieces.pop((name, parts[0].suffix), [])
    runs: dict[str, Run] = {}
    for (name, suffix), found in sorted(pieces.items(), key=lambda item: _preference(item[1][0])):
        name += (suffix or ".part") * (name in runs)
        runs[name] = Run.unfiltered(name, _pieces(found))
    return sorted(
        runs.values(), key=lambda run: natural_key(Path(str(run.pieces[0])).with_suffix(""))
    )


def _preference(file: Path) -> int:
    """Of namesakes, the run in the first of these formats keeps the plain name."""
    return (*TRAJECTORY_SUFFIXES, suffix_of(file)).index(suffix_of(file))


def trajectory_file(typed: str | os.PathLike[str]) -> Path:
    """Find a file that a user named, and refuse it unless it is of a kind that holds frames."""
    return readable_file(FileFinder().find(os.fspath(typed)))


def read_source(paths: Sequence[Path], top: Path | None = None, unfiltered: bool = False) -> Source:
    """Read one folder of either kind, or any number of trajectory files and plain folders."""
    top = top and FileFinder().find(str(top))
    files: list[Path] = []
    unsure: list[Path] = []
    roots = []
    for typed in paths:
        path = Path(os.path.normpath(typed.expanduser().absolute()))
        if not path.is_dir():
            files.append(trajectory_file(path))
            roots.append(path.parent)
            continue
        if _is_campaign(path):
            raise InputError(f"'{typed}' is already a campaign here; use `adaptive-fs run`")
        htmd = HtmdFolders.under(path)
        if htmd.last_epoch() or htmd.generator_folders():
            if len(paths) > 1:
                raise InputError(f"'{typed}' is in HTMD's layout; name it alone")
            return read_htmd(htmd, top, unfiltered)
        places = list(_walk(path))
        found = [file for place in places for file in _trajectories(place)]
        models = [file for place in places for file in _listed(place) if _has_models(file, top)]
        # Beside trajectories, such a file is as likely to hold picked frames as a run.
        unsure += models if found else []
        if not (found := found or models):
            raise InputError(
                f"'{typed}' holds no trajectory ({', '.join(TRAJECTORY_SUFFIXES)}) and is not in "
                "HTMD's layout; name the folder that holds the runs"
            )
        files += found
        roots.append(path)
    files = list(dict.fromkeys(files))
    top = top or _topology_in(dict.fromkeys([*roots, *(file.parent for file in files)]), set(files))
    top = top or next((file for file in files if suffix_of(file) in WITH_TOPOLOGY), None)
    runs = _group(files, Path(os.path.commonpath(roots)))
    notes = _left_out(files, runs)
    if unsure := [file for file in unsure if file != top and file not in files]:
        notes.append(
            f"Left out, since they may hold picked frames: {_some(unsure)}. If they are runs, "
            "convert them to xtc or dcd, or name them to `import`."
        )
    return Source(with_lineage(runs), [top] if top else [], None, notes)
