"""Checks a config through and through, resolves its defaults, and founds or resumes a campaign."""

import dataclasses
import json
import logging
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from adaptive_fs.analysis.features import featurize
from adaptive_fs.analysis.stages import Stages
from adaptive_fs.config import DEFAULT_PROVIDERS, MOST_EPOCHS, Config, Table
from adaptive_fs.driver import physics
from adaptive_fs.driver.schedule import fit_timestep, resolve_times
from adaptive_fs.driver.trial import interval_after_trial
from adaptive_fs.driver.walker import load_system
from adaptive_fs.engine.prepare import prepare_system
from adaptive_fs.errors import InputError
from adaptive_fs.executors.dask import require_dask
from adaptive_fs.executors.local import LocalPool
from adaptive_fs.kinetics.sites import ligand_of
from adaptive_fs.options import TIME
from adaptive_fs.randomness import new_root_seed
from adaptive_fs.store.directory import FORMAT, CampaignDirectory
from adaptive_fs.store.files import Committed, new_folder, write_json
from adaptive_fs.store.plans import latest_settings, run_settings
from adaptive_fs.store.system import SOLUTE_PDB, PreparedSystem

log = logging.getLogger(__name__)

PHYSICS = "physics.json"
_DEFAULT_EPOCHS = 20


def prepare_in_worker(config: Config, n_starts: int | None = None) -> PreparedSystem:
    """Build the system in its own process, where OpenMM's threads and GPU are under control."""
    with LocalPool(1, config.execution.threads or 1) as pool:
        arguments = (
            config.system,
            config.dynamics,
            config.random_seed,
            config.execution.local_platform,
            n_starts or config.sampling.walkers,
        )
        prepared = pool.submit(prepare_system, *arguments).result()
    timestep = fit_timestep(prepared.timestep, config.sampling)
    is_default = config.dynamics.timestep is None and config.system.integrator_xml is None
    if is_default and timestep != prepared.timestep:
        note = f"The timestep is shortened to {timestep * 1000:.4g} fs to fit the sampling times."
        prepared = dataclasses.replace(prepared, timestep=timestep, notes=[*prepared.notes, note])
    return prepared


def _own_seed(directory: CampaignDirectory) -> int:
    """Return the seed that the campaign last ran with, or draw one for a new campaign."""
    if settings := latest_settings(directory):
        return settings["random_seed"]
    if directory.exists():
        return Committed(directory.system).json(PHYSICS)["random_seed"]
    return new_root_seed()


class Setup(Stages):
    """A campaign's config that is known to work, with its system. Only ``save`` writes."""

    def __init__(self, table: Mapping[str, Any], base: Path, directory: CampaignDirectory) -> None:
        self.is_new = not directory.exists()
        if not self.is_new and not load_system(directory)[0].system_xml:
            raise InputError(
                f"'{directory.root}' was imported without a force field, so it cannot run; "
                "import it anew with a --config that has a [system]"
            )
        # What is quick to check comes before the system, which may take minutes to prepare.
        super().__init__({"random_seed": _own_seed(directory)} | dict(table), base, directory)
        config = self.config
        if config.execution.uses_dask:
            require_dask(config.execution)

        sampling = config.sampling
        self._ends_a_trial = False
        if self.is_new:
            self.prepared = prepare_in_worker(config)
            self.topology = self.prepared.solute_topology()
            self._scratch = tempfile.TemporaryDirectory()
            self.start_structure = Path(self._scratch.name, SOLUTE_PDB)
            self.prepared.write_solute(self.start_structure)
        else:
            self.prepared, self.topology = load_system(directory)
            self.start_structure = directory.system / SOLUTE_PDB
            founded = Committed(directory.system).json(PHYSICS)
            self._require_same_physics(founded)
            interval = TIME.parse(founded["sampling"]["frame_interval"])
            if founded.get("frame_interval_is_default") and not sampling.frame_interval:
                after = interval_after_trial(directory, self.prepared, interval, sampling)
                self._ends_a_trial, interval = after is not None, after or interval
            sampling = sampling.model_copy(update={"frame_interval": interval})
        self.sampling = resolve_times(sampling, self.prepared)
        has_end = config.stop.simulated or config.stop.seeks_convergence
        self.epochs = sampling.epochs or (MOST_EPOCHS if has_end else _DEFAULT_EPOCHS)

        is_format_1 = not self.is_new and "format" not in Committed(directory.system).json(PHYSICS)
        by_default = self.seeder.name == DEFAULT_PROVIDERS["seeder"] and not is_format_1
        self.uses_bias = by_default if sampling.bias is None else sampling.bias
        if is_format_1:  # its default features stay as they were
            self.start_structure = None
        self.recipe = self.recipe_for(self.topology)
        self.feature_names = self._try_stages()
        # What bears on a plan: not where the work runs, nor for how long.
        self.plan_settings: Table = self.settings_for(self.topology) | {
            "dynamics": self._resolved_dynamics(),
            "sampling": self.dump(self.sampling.model_copy(update={"epochs": None})),
        }

    @property
    def frame_interval(self) -> float:
        assert self.sampling.frame_interval
        return self.sampling.frame_interval

    def _try_stages(self) -> list[str]:
        frame = self.prepared.solute_frame(self.topology)
        trajectory = frame.slice([0, 0], copy=False)
        names = list(featurize(self.featurizers_for(self.topology), trajectory).names)
        if not names:
            raise InputError("features: these featurizers find nothing here; choose others")
        self.check_against(names)
        self.question = self.question_for(
            names, ligand_of(frame, self.prepared.restraints, self.prepared.temperature)
        )
        if self.energy:
            prepared = self.prepared
            xyz, box = prepared.solute_positions, prepared.structures[0].box
            self.energy.check(self.topology, xyz, box, prepared)
        return names

    def _physics(self) -> Table:
        return {key: self.dump(getattr(self.config, key)) for key in ("system", "dynamics")}

    def _resolved_dynamics(self) -> Table:
        unset = [key for key, value in self.config.dynamics if value is None]
        found = {key: getattr(self.prepared, key, None) for key in unset}
        return self.dump(self.config.dynamics.model_copy(update=found))

    def _require_same_physics(self, founded: Table) -> None:
        wanted = self._physics()
        if interval := self.config.sampling.frame_interval:
            wanted["sampling"] = {"frame_interval": TIME.format(interval)}
        physics.require_same_settings(founded, wanted)
        physics.require_same_includes(founded, self.config.system, self.files)

    def save(self) -> None:
        """Found the campaign if it is new, and record these settings. The lock must be held."""
        directory = self.directory
        if self.is_new and directory.exists():
            raise InputError(f"another driver has just begun a campaign in '{directory.root}'")
        if self.is_new or directory.format != FORMAT:
            directory.write_marker()
        record = self._founding_record() if self.is_new else {}
        self.files.save()
        # From now on featurizers read the copies, which an edit during the run cannot reach.
        self.recipe = dataclasses.replace(
            self.recipe, tables=json.dumps(self.plan_settings["features"])
        )
        self._record_settings()
        if self.is_new:
            if directory.equilibration.exists():  # of a system that is gone
                directory.set_aside(directory.equilibration)
            self._commit_system(record)
            self.is_new = False
            for note in [*self.prepared.notes, f"The random seed is {self.config.random_seed}."]:
                log.info("%s", note)
        elif self._ends_a_trial:
            self._set_trial_aside()

    def _record_settings(self) -> None:
        config, directory = self.config, self.directory
        settings = run_settings(self.plan_settings, self.epochs, self.dump(config.execution))
        for key in ("frame_interval", "whole_interval"):  # by default, these follow the length
            if getattr(config.sampling, key) is None:
                del settings["sampling"][key]
        if directory.read_last_run().get("source_seed") == config.random_seed:
            log.warning(
                "random_seed gives this fork its source's seed again, so the two are not "
                "independent; for a replica, fork anew and leave random_seed out"
            )
        directory.update_last_run(settings=settings)

    def _commit_system(self, record: Table) -> None:
        system = self.directory.system
        with new_folder(system) as folder:
            self.prepared.save(folder)
            write_json(folder / PHYSICS, record)
            if system.exists():
                self.directory.set_aside(system)

    def _set_trial_aside(self) -> None:
        directory, interval = self.directory, TIME.format(self.frame_interval)
        if directory.epochs.exists():
            log.warning(
                "What has run so far is a trial, too short for frames %s apart. It is kept in "
                "'%s', and the campaign begins at epoch 1",
                interval,
                directory.set_aside(directory.epochs),
            )
        founded = Committed(directory.system).json(PHYSICS)
        self._commit_system(founded | {"sampling": {"frame_interval": interval}})
        self._ends_a_trial = False

    def _founding_record(self) -> Table:
        return self._physics() | {
            "sampling": {"frame_interval": TIME.format(self.frame_interval)},
            "frame_interval_is_default": self.config.sampling.frame_interval is None,
            "resolved_dynamics": self._resolved_dynamics(),
            "included": physics.name_includes(self.config.system, self.files),
            "random_seed": self.config.random_seed,
            "n_starts": len(self.prepared.structures),
            "format": FORMAT,
        }
