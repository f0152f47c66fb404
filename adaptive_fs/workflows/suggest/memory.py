"""What ``suggest`` remembers between calls: its advice, with the providers' state after each."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from adaptive_fs.errors import DamagedFile
from adaptive_fs.store.directory import numbered
from adaptive_fs.store.files import Committed
from adaptive_fs.store.plans import Advice, commit_decision, read_advice
from adaptive_fs.store.state import read_state
from adaptive_fs.values import SegmentId, Start, State


class Memory:
    """The advice in ``folder``, oldest first. Any that is damaged is as good as forgotten.

    ``is_written`` says whether a start's name has been given an input folder.
    """

    def __init__(self, folder: Path, is_written: Callable[[str], bool]) -> None:
        self._folder, self._is_written = folder, is_written
        self._given: dict[Path, Advice] = {}
        for number in numbered(folder):
            with suppress(DamagedFile):
                self._read(folder / f"{number:04d}")
        given = self._given.values()
        self.last_epoch = max((advice.epoch for advice in given), default=1)
        self.numbers = {name: SegmentId(*n) for one in given for name, n in one.numbers.items()}
        self.starts: dict[str, Start] = {}
        for advice in given:
            self.starts.update(zip(advice.names, advice.starts, strict=True))

    def _read(self, folder: Path) -> Advice:
        return self._given.setdefault(folder, read_advice(folder))

    def is_written(self, advice: Advice) -> bool:
        return any(map(self._is_written, advice.names))

    def about(self, data: str) -> list[Advice]:
        """Return the advice that was given on the same runs, at the same lengths."""
        return [advice for advice in self._given.values() if advice.data == data]

    def state_before(self, data: str) -> State:
        """Return the state that the previous data left, so that asking again changes nothing."""
        if earlier := [item for item in self._given.items() if item[1].data != data]:
            rivals = [item for item in reversed(earlier) if item[1].data == earlier[-1][1].data]
            folder, _ = max(rivals, key=lambda item: self.is_written(item[1]))
            with suppress(DamagedFile):
                return read_state(Committed(folder))
        return {}

    def add(self, advice: Advice, state: State, energies: Sequence[Any]) -> Advice:
        """Commit advice, and return it as a later call will find it."""
        folder = self._folder / f"{max(numbered(self._folder), default=0) + 1:04d}"
        commit_decision(folder, advice, state, energies)
        return self._read(folder)
