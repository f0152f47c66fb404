"""Reads each of another program's trajectories once, and caches its features."""

import hashlib
import json
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from adaptive_fs.analysis.features import FeatureRecipe, digest
from adaptive_fs.analysis.solute import Solute
from adaptive_fs.errors import InputError, PluginError
from adaptive_fs.executors.local import LocalPool, WorkerLost
from adaptive_fs.io.frames import Unsound
from adaptive_fs.io.trajectories import Piece, Reader
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.feature_cache import FeatureCache
from adaptive_fs.values import Features

# Starting a worker takes over a second, so less work than this is done on the spot.
_SECONDS_WORTH_WORKERS = 4


class Scan(NamedTuple):
    """What one piece holds: for each sound frame, its stated time in ps and its landmarks.

    ``digest`` changes with the features, and ``fault`` says why reading stopped early.
    """

    times: np.ndarray = np.zeros(0)
    marks: np.ndarray = np.zeros((0, 0))
    n_atoms: int = 0
    periodic: bool = False
    digest: str = ""
    fault: str | None = None


@dataclass(frozen=True)
class Scanner:
    """Featurizes the ``solute`` in pieces, through the cache of ``directory``."""

    directory: CampaignDirectory
    solute: Solute
    recipe: FeatureRecipe
    reader: Reader

    @cached_property
    def cache(self) -> FeatureCache:
        return FeatureCache(self.directory, f"{self.recipe.key}-{self.solute.key}")

    def entry(self, piece: Piece) -> str:
        """Name a file by its name, size and time of last change, and other frames by content."""
        if not isinstance(piece, Path):
            arrays = piece.xyz, piece.time, piece.unitcell_lengths, piece.unitcell_angles
            return digest(
                [hashlib.sha256(a.tobytes()).hexdigest() for a in arrays if a is not None]
            )
        stamp: list[object] = [piece.parts[-3:]]
        with suppress(OSError):  # a queue may be moving it
            status = piece.stat()
            stamp += [status.st_size, status.st_mtime_ns]
        return digest(stamp)

    def saved(self, entry: str) -> Scan | None:
        """Return the scan in the cache, or None if the piece must be read."""
        if not (extras := self.cache.extras(entry)):
            return None
        scan = Scan(extras["times"], extras["marks"], *json.loads(str(extras["facts"])))
        return scan if scan.n_atoms in self.solute.columns else None

    def scan_each(
        self, pieces: Sequence[Piece], entries: Sequence[str], pool: LocalPool
    ) -> Iterator[Scan]:
        """Read ``pieces`` in order, with the ``pool`` once it is clear that there is much to do."""
        done, libraries = 0, ThreadpoolController()
        for done, (piece, entry) in enumerate(zip(pieces, entries, strict=True), 1):
            began = time.process_time()
            with libraries.limit(limits=1):
                scan = self._scan(piece, entry)
            yield scan
            # The first also builds the featurizers' tables.
            to_come = (time.process_time() - began) * (len(pieces) - done) * (done > 1)
            if pool.size > 1 and isinstance(piece, Path) and to_come > _SECONDS_WORTH_WORKERS:
                break
        jobs = zip(pieces[done:], entries[done:], strict=True)
        for future in [pool.submit(self._scan, *job) for job in jobs]:
            try:
                yield future.result()
            except WorkerLost as loss:
                yield Scan(fault=f"stopped the reader ({loss})")

    def features(self, piece: Piece, entry: str) -> Features:
        """Return the (frames, features) of a piece that has been scanned."""
        if (features := self.cache.read(entry)) is None and self.entry(piece) == entry:
            self._scan(piece, entry)
            features = self.cache.read(entry)
        if features is None:
            raise InputError(f"'{piece}' changed while it was being read; try again")
        return features

    def _scan(self, piece: Piece, entry: str) -> Scan:
        solute, scan, content = self.solute, Scan(), hashlib.sha256()
        times, marks = list[np.ndarray](), list[np.ndarray]()
        self.cache.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=self.cache.folder) as table:
            try:
                for chunk in self.reader.chunks(piece):
                    if not times:
                        scan = Scan(n_atoms=chunk.xyz.shape[1])
                        scan = scan._replace(periodic=solute.is_periodic_in(chunk))
                    trajectory = solute.trajectory(chunk, scan.periodic)
                    n_sound, fault = solute.count_fitting(trajectory, is_first=not times)
                    if n_sound:
                        kept = trajectory.slice(slice(n_sound), copy=False) if fault else trajectory
                        names, values = self.recipe.featurize(kept)
                        values = np.ascontiguousarray(values)
                        table.write(values.data)
                        content.update(values.data)
                        times.append(chunk.times[:n_sound])
                        marks.append(solute.landmarks(kept))
                    if fault:
                        raise Unsound(fault)
            except Unsound as fault:
                scan = scan._replace(fault=str(fault))
            except PluginError as error:
                raise PluginError(f"'{piece}': {error}") from error
            if not times:
                return scan._replace(fault=scan.fault or "is empty")
            scan = scan._replace(times=np.concatenate(times), marks=np.concatenate(marks))
            scan = scan._replace(digest=content.hexdigest()[:24])
            table.flush()
            values = np.memmap(table, np.float32, "r").reshape(len(scan.times), len(names))
            extras = {"times": scan.times, "marks": scan.marks, "facts": json.dumps(scan[2:])}
            self.cache.write(entry, Features(names, values), **extras)
        return scan
