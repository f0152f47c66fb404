"""The folder of a report's files, where a user may keep files too."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from adaptive_fs.store.files import checksum, new_file, write_json

log = logging.getLogger(__name__)


class ExportFolder:
    """Replaces or removes only the files that a report wrote, and that nobody has changed since."""

    def __init__(self, path: Path) -> None:
        self._path, self._list = path, path / ".written.json"
        self._written: dict[str, str] = {}
        with suppress(FileNotFoundError, ValueError, TypeError):
            self._written = dict(json.loads(self._list.read_bytes()))

    def _is_ours(self, file: Path) -> bool:
        return file.is_file() and checksum(file) == self._written.get(file.name)

    def remove(self, pattern: str) -> None:
        for file in filter(self._is_ours, list(self._path.glob(pattern))):
            file.unlink()

    @contextmanager
    def new(self, name: str) -> Iterator[Path]:
        """Yield a path to write. A user's file of that name is kept under another."""
        file = self._path / name
        with new_file(file) as scratch:
            yield scratch
            digest = checksum(scratch)
            if file.is_file() and checksum(file) not in (digest, self._written.get(name)):
                names = (file.with_stem(f"{file.stem}.kept-{number}") for number in count(1))
                kept = file.rename(next(name for name in names if not name.exists()))
                log.warning("'%s' is not as a report left it, so it is kept as '%s'", file, kept)
        self._written[name] = digest
        with new_file(self._list) as scratch:
            write_json(scratch, self._written)
