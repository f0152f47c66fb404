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
_GROMACS_PART = re.compile(r"\.part[0-9]+$")


def _listed(folder: Path) -> list[Path]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted((entry for entry in entries if not entry.name.startswith(".")), key=natural_key)


def _trajectories(folder: Path) -> tuple[Path, ...]:
    return tuple(file for file in _listed(folder) if suffix_of(file) in TRAJECTORY_SUFFIXES)


def _pieces(files: Sequence[Path]) -> tuple[Path, ...]:
    """Return the consecutive files of a run, from those in its own folder.

    A file of a second format is one of them only if it carries on their numbering. Any other holds
    the same frames again, or velocities.
    """
    taken: dict[str, Path] = {}
    for suffix in TRAJECTORY_SUFFIXES:
        series = {re.sub("[0-9]+", "", stem) for stem in taken}
        for file in files:
            if suffix_of(file) == suffix and (
                not series or re.sub("[0-9]+", "", file.stem) in series
            ):
                taken.setdefault(file.stem, file)
    return tuple(sorted(taken.values(), key=natural_key))


def _is_text_trajectory(file: Path) -> bool:
    """Tell a run in PDB or gro format from a structure, or from an experiment's models."""
    if suffix_of(file) not in (".pdb", ".gro") or not file.is_file():
        return False
    with open_text(file, strict=False) as lines:
        if any(line.startswith("EXPDTA") for line in islice(lines, 200)):
            return False
    return count_frames(file, 2) == 2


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
        whole, filtered = (_pieces(_trajectories(f / name)) for f in (self.data, self.filtered))
        # Filtering lags behind a run that has grown by a file.
        if len(whole) > len(filtered) or (unfiltered and len(whole) == len(filtered)):
            return Run.unfiltered(name, whole)
        return Run(name, filtered, whole if len(whole) == len(filtered) else ())

    def whole_topology(self) -> Path | None:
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
    if not (unused := [file for file in files if file.with_suffix("") not in stems]):
        return []
    return [
        f"Files of a second format in a run's own folder are left out: {len(unused)}, the first "
        f"being '{unused[0].parent.name}/{unused[0].name}'."
    ]


def _walk(root: Path, top: Path | None) -> Iterator[Path]:
    seen = set()
    for folder, inner, _ in os.walk(root, followlinks=True):
        place = Path(folder)
        if place.resolve() in seen or _is_campaign(place):
            inner.clear()
            continue
        seen.add(place.resolve())
        inner[:] = sorted(name for name in inner if not name.startswith("."))
        found = _trajectories(place)
        texts = [f for f in _listed(place) if not (top and f.is_file() and f.samefile(top))]
        texts = [f for f in texts if f.stem.lower() not in _USUAL_TOPOLOGY_NAMES]
        yield from (*found, *filter(_is_text_trajectory, texts))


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
    runs: dict[str, Run] = {}
    for (name, suffix), found in sorted(pieces.items(), key=lambda item: _preference(item[1][0])):
        kept = found if len(found) == 1 else _pieces(found) or found
        name += (suffix or ".part") * (name in runs)
        runs[name] = Run.unfiltered(name, kept)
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
        if not (found := list(_walk(path, top))):
            raise InputError(
                f"'{typed}' holds no trajectory ({', '.join(TRAJECTORY_SUFFIXES)}) and is not in "
                "HTMD's layout; name the folder that holds the runs"
            )
        files += found
        roots.append(path)
    files = list(dict.fromkeys(files))
    top = top or _topology_in(dict.fromkeys([*roots, *(file.parent for file in files)]), set(files))
    if top is None and (named := [file for file in files if suffix_of(file) in WITH_TOPOLOGY]):
        top = named[0]
        # Beside runs of another format, the only such file is there to describe them.
        if len(named) == 1 < len(files) and top.suffix.lower() != ".h5":
            files.remove(top)
    runs = _group(files, Path(os.path.commonpath(roots)))
    return Source(with_lineage(runs), [top] if top else [], None, _left_out(files, runs))
