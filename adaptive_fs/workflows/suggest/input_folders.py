"""Writes an epoch's input folders in HTMD's layout, all or nothing."""

import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from adaptive_fs.errors import InputError
from adaptive_fs.io.folders import HtmdFolders
from adaptive_fs.io.runs import Run, source_of
from adaptive_fs.io.trajectories import TRAJECTORY_SUFFIXES
from adaptive_fs.store.files import UNFINISHED, flush
from adaptive_fs.values import Snapshot

COORDINATES, BOX = "input.coor", "input.xsc"
_STAGING, _READY = f"{UNFINISHED}epoch", ".adaptive-fs-epoch"
# A child that inherited these would resume its parent, or pass for finished.
_OUTPUT = re.compile(
    r"(output|restart|slurm-|log\.).*|done|.*\.(log|out|err|done|chk|cpt|checkpoint|restart\..*)",
    re.IGNORECASE,
)


def _check_atom_count(template: Path, n_atoms: int) -> None:
    file = template / COORDINATES
    size = file.stat().st_size if file.is_file() else 0
    if size % 24 == 4 and size // 24 != n_atoms:
        raise InputError(
            f"'{file}' has {size // 24} atoms and that run's frames in data/ have {n_atoms}; "
            "a start needs the unfiltered trajectory, so put that in data/"
        )


def _write_start(folder: Path, start: Snapshot) -> None:
    """Write NAMD's binary coordinates and its extended system file, in Å."""
    angstroms = 10 * np.asarray(start.positions, np.float64)
    count = np.array(len(angstroms), "<i4")
    (folder / COORDINATES).write_bytes(count.tobytes() + angstroms.astype("<f8").tobytes())
    if start.box is not None:
        vectors = " ".join(f"{value:.9g}" for value in 10 * np.asarray(start.box, float).ravel())
        (folder / BOX).write_text(
            "# NAMD extended system configuration file\n"
            "#$LABELS step a_x a_y a_z b_x b_y b_z c_x c_y c_z o_x o_y o_z\n"
            f"0 {vectors} 0 0 0\n",
            encoding="ascii",
        )


def _copy(template: Path, folder: Path, leave_out: Callable[[str], bool]) -> None:
    """Copy a folder. A link that leads out of it is aimed anew, to reach the same file."""
    shutil.copytree(
        template,
        folder,
        symlinks=True,
        ignore=lambda _, names: [name for name in names if leave_out(name)],
    )
    folder.chmod(folder.stat().st_mode | 0o700)
    final = folder.parents[1].resolve() / folder.name
    for link in [entry for entry in folder.rglob("*") if entry.is_symlink()]:
        within = link.relative_to(folder)
        target = (template / within).resolve()
        if not (link.readlink().is_absolute() or target.is_relative_to(template.resolve())):
            link.unlink()
            link.symlink_to(os.path.relpath(target, (final / within).parent))


def fill_first(folder: Path, generator: Path) -> None:
    """Make a first-epoch run's inputs, as a copy of its generator."""
    _copy(generator, folder, lambda name: False)


def fill_child(folder: Path, htmd: HtmdFolders, ancestors: Sequence[Run], start: Snapshot) -> None:
    """Copy the inputs of the nearest of ``ancestors`` that has any, and put ``start`` in them."""
    generator = htmd.generators / source_of(ancestors[-1].name)
    generators = [known for known in htmd.generator_folders() if known == generator]
    templates = [*(htmd.input / run.name for run in ancestors), *generators]
    template = next((template for template in templates if template.is_dir()), None)
    if template is None:
        raise InputError(f"'{templates[0]}' is missing, and a new run copies it; restore it")
    _check_atom_count(template, len(start.positions))
    inputs = {entry.name for known in generators for entry in known.rglob("*")}
    replaced = {COORDINATES} if start.box is None else {COORDINATES, BOX}

    def leave_out(name: str) -> bool:
        is_output = _OUTPUT.fullmatch(name) or name.lower().endswith(TRAJECTORY_SUFFIXES)
        return name in replaced or bool(is_output and name not in inputs)

    _copy(template, folder, leave_out)
    _write_start(folder, start)


def finish_epoch(htmd: HtmdFolders) -> None:
    """Move a committed epoch's folders into place, should a kill have cut that short."""
    ready = htmd.input / _READY
    if ready.is_dir():
        for folder in sorted(ready.iterdir()):
            folder.rename(htmd.input / folder.name)
        ready.rmdir()


@contextmanager
def new_epoch(htmd: HtmdFolders) -> Iterator[Path]:
    """Yield a hidden folder to fill with the runs' folders. One rename commits them all."""
    staging = htmd.input / _STAGING
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    try:
        yield staging
        for folder in staging.iterdir():
            if os.path.lexists(htmd.input / folder.name):
                raise InputError(f"'{htmd.input / folder.name}' is in the way; move it")
        _flush_tree(staging)
        staging.rename(htmd.input / _READY)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        finish_epoch(htmd)


def _flush_tree(folder: Path) -> None:
    for file in folder.rglob("*"):
        if file.is_file() and not file.is_symlink():
            flush(file)
