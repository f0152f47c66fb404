"""What a worker does before the first walker: equilibrates a structure, committing each part."""

from pathlib import Path

import numpy as np

from adaptive_fs.engine.blowup import BlowUp
from adaptive_fs.engine.equilibration import equilibrate
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.errors import InputError, SimulationError
from adaptive_fs.executors.heartbeat import heartbeat
from adaptive_fs.randomness import stream
from adaptive_fs.store.directory import CampaignDirectory, numbered
from adaptive_fs.store.files import Committed, new_folder, write_json
from adaptive_fs.store.frames import write_end
from adaptive_fs.store.segments import END, RECORD
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Snapshot


class Equilibration:
    """That of input structure ``index``. Running it twice, even at once, does no harm."""

    def __init__(self, directory: CampaignDirectory, prepared: PreparedSystem, index: int) -> None:
        self._folder = directory.equilibration / f"structure-{index + 1:03d}"
        self._prepared, self._index = prepared, index

    def __str__(self) -> str:
        return f"the equilibration of structure {self._index + 1}"

    def _part(self, number: int) -> Path:
        return self._folder / f"part-{number:03d}"

    @property
    def n_parts(self) -> int:
        return max(numbered(self._folder, "part-"), default=0)

    @property
    def steps_left(self) -> int:
        if n_parts := self.n_parts:
            return Committed(self._part(n_parts)).json(RECORD)["steps_left"]
        return round(self._prepared.equilibration / self._prepared.timestep)

    def state(self) -> Snapshot:
        """Return the structure as far as it has come."""
        if not (n_parts := self.n_parts):
            return self._prepared.structures[self._index]._replace(velocities=None)
        with np.load(Committed(self._part(n_parts)).file(END)) as saved:
            return Snapshot(**saved)

    def run(self, platform: PlatformChoice, random_seed: int, part_steps: int) -> None:
        while left := self.steps_left:
            number, steps = self.n_parts + 1, min(left, part_steps)
            rng = stream(random_seed, 0, f"equilibration {number}", self._index)
            try:
                end = equilibrate(
                    self._prepared, platform, self._index, self.state(), rng, steps, heartbeat
                )
            except BlowUp as error:
                # With several GPUs the fault may be this one's, and the others get their turn.
                raise (SimulationError if len(platform.devices) > 1 else InputError)(
                    f"{self} blew up ({error}); run again with another random_seed, or start anew "
                    "with a shorter dynamics.timestep or with system.minimise = true"
                ) from None
            with new_folder(self._part(number)) as folder:
                write_end(folder, end)
                write_json(folder / RECORD, {"steps_left": left - steps})
