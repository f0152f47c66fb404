"""Founds a campaign on another program's runs, all or nothing."""

import logging
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from adaptive_fs.analysis.features import FeatureRecipe, SegmentFeatures
from adaptive_fs.analysis.history import GrowingHistory
from adaptive_fs.campaign import Campaign
from adaptive_fs.config import ConfigLike, Table, override, read_config
from adaptive_fs.driver.loop import ProgressListener, run_campaign
from adaptive_fs.driver.setup import PHYSICS, Setup
from adaptive_fs.errors import InputError, TooFewData
from adaptive_fs.executors.local import LocalPool
from adaptive_fs.external.folders import Source, read_source
from adaptive_fs.external.runs import number_runs
from adaptive_fs.external.scans import ScanCache
from adaptive_fs.external.setup import AnalysisSetup
from adaptive_fs.external.solute import Described, Solute, read_solute
from adaptive_fs.external.survey import Survey
from adaptive_fs.external.transcribing import Transcriber
from adaptive_fs.molecules.solute import Molecules
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.options import TIME
from adaptive_fs.store.directory import FORMAT, CampaignDirectory
from adaptive_fs.store.files import UNFINISHED, new_folder, write_json
from adaptive_fs.store.plans import Plan, commit_plan, run_settings
from adaptive_fs.store.segments import read_segment
from adaptive_fs.store.status import describe_analysis
from adaptive_fs.store.system import PreparedSystem
from adaptive_fs.values import Frame, Snapshot

log = logging.getLogger(__name__)


def import_campaign(
    sources: Sequence[Path],
    out: Path,
    *,
    config: ConfigLike = None,
    overrides: Mapping[str, Any] | None = None,
    frame_interval: str | None = None,
    top: Path | None = None,
    solute: str | None = None,
    progress: ProgressListener | None = None,
) -> Campaign:
    """Do what ``adaptive-fs import`` does. Messages go to the ``adaptive_fs`` logger."""
    target = CampaignDirectory(out).root
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"'{out}' already exists; name a new folder")
    overrides = dict(overrides or {})
    if frame_interval:
        overrides["sampling.frame_interval"] = frame_interval
    table, base = read_config(config, overrides)
    is_stated = "sampling.frame_interval" in overrides
    source = read_source(sources, top, unfiltered="system" in table)
    if not any(run.pieces for run in source.runs):
        raise InputError(f"'{sources[0]}' holds no trajectory yet; there is nothing to import")

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=target.parent) as scratch:
        directory = CampaignDirectory(Path(scratch, "campaign"))
        stages = AnalysisSetup(table, base, directory)
        if stages.config.sampling.frame_interval is None:
            raise InputError(
                "every rate rests on the time between frames, and that stored in files is often "
                'wrong; state it, as in --frame-interval "0.1 ns"'
            )
        importer = _Importer(source, stages, Path(scratch, "scans"), is_stated)
        if stages.config.system is None:
            importer.to_analyse(solute)
            advice = "To continue it, import it anew with a config that has a [system]."
        else:
            table = override(table, {"system.solute": solute} if solute else {})
            advice = importer.to_continue(Setup(table, base, directory), progress, out)
        directory.root.rename(target)
    log.info("The campaign is in %s. %s", out, advice)
    return Campaign.open(target)


def _has_water(atoms: TopologyTable) -> bool:
    return bool(Molecules(atoms).water().any())


class _Importer:
    def __init__(self, source: Source, stages: AnalysisSetup, scans: Path, is_stated: bool) -> None:
        assert stages.config.sampling.frame_interval
        self._source, self._stages, self._scans, self._is_stated = source, stages, scans, is_stated
        self._directory = stages.directory
        self._interval = stages.config.sampling.frame_interval

    def _survey(self, solute: Solute, recipe: FeatureRecipe, needs_box: bool = False) -> Survey:
        runs = self._source.runs
        with LocalPool(self._stages.workers) as pool:
            cache = ScanCache(self._scans, solute, recipe)
            survey = Survey(runs, number_runs(runs, {}, 1), cache, pool)
        if not survey.timelines:
            raise TooFewData(f"there is no frame to import. {survey.notes[0]}")
        periodic = {scan.periodic for scan in survey.scans()}
        if False in periodic and (needs_box or True in periodic):
            raise InputError("some runs hold no box, but the system is periodic; leave them out")
        stored = survey.stored_intervals()
        agree = stored and all(math.isclose(dt, self._interval, rel_tol=0.01) for dt in stored)
        said = survey.describe_intervals() or "no time"
        if not (agree or self._is_stated):
            raise InputError(
                f"the config has {TIME.format(self._interval)} between frames and the files "
                f"state {said}; give the true time with --frame-interval"
            )
        if stored and not agree:
            log.warning("The files state %s between frames; the time you gave is used.", said)
        for note in survey.notes:
            log.warning("%s", note)
        if survey.pending:
            log.warning("Left out, having no output: %s", ", ".join(survey.pending))
        return survey

    def _transcribe(self, transcriber: Transcriber, settings: Table, key: str) -> list[Plan]:
        plans = transcriber.write(settings, key)
        timelines = transcriber.survey.timelines.values()
        n_children = sum(line.origin is not None for line in timelines)
        log.info(
            "Imported %d runs, %d with a known parent, as epochs 1 to %d",
            *(len(timelines), n_children, len(plans)),
        )
        return plans

    def to_continue(self, setup: Setup, progress: ProgressListener | None, out: Path) -> str:
        """Import into the config's system, and let the driver plan the next epoch."""
        prepared = setup.prepared
        solute = Solute.within(prepared.atoms, prepared.solute, prepared.periodic)
        for described in map(Described.read, self._source.topologies):
            solute = solute.also_in(described)
            if _has_water(described.atoms) and not _has_water(prepared.atoms):
                raise InputError(
                    f"'{described.name}' holds water and [system] has none; a campaign's physics "
                    "cannot change, so give [system] the files that made the runs"
                )
        survey = self._survey(solute, setup.recipe, prepared.periodic)
        with self._directory.locked():
            setup.save()
        assert setup.sampling.whole_interval
        whole_every = round(setup.sampling.whole_interval / self._interval)
        transcriber = Transcriber(survey, self._directory, prepared, self._interval, whole_every)
        done = len(self._transcribe(transcriber, setup.plan_settings, setup.recipe.key))
        n_bare = sum(
            all(scan.n_atoms != prepared.n_atoms for scan in line.scans)
            for line in survey.timelines.values()
        )
        if prepared.solvated and n_bare:
            log.warning("%d runs lack the system's solvent: analysed, but never starts.", n_bare)
        wanted, setup.epochs = setup.epochs, done
        run_campaign(setup, progress)
        more = "" if wanted > done else f" --set sampling.epochs={done + 10}"
        return f"Continue it with `adaptive-fs run --out {out}{more}`."

    def to_analyse(self, selection: str | None) -> None:
        """Import without a force field, and analyse as the driver would."""
        stages, directory = self._stages, self._directory
        solute = read_solute(self._source.topologies, selection)
        recipe, settings = stages.recipe_for(solute.topology), stages.settings_for(solute.topology)
        survey = self._survey(solute, recipe)
        first = survey.frame(Frame(next(iter(survey.timelines)), 0))
        box = None if first.unitcell_vectors is None else first.unitcell_vectors[0]
        prepared = self._without_physics(solute, Snapshot(first.xyz[0], box))
        directory.write_marker()
        stages.files.save()
        with new_folder(directory.system) as folder:
            prepared.save(folder)
            sampling = {"frame_interval": TIME.format(self._interval)}
            founded = {"system": {}, "dynamics": {}, "resolved_dynamics": {}, "sampling": sampling}
            write_json(
                folder / PHYSICS,
                founded | {"random_seed": stages.config.random_seed, "format": FORMAT},
            )
        for note in prepared.notes:
            log.info("%s", note)
        transcriber = Transcriber(survey, directory, prepared, self._interval, 1)
        plans = self._transcribe(transcriber, settings, recipe.key)
        directory.update_last_run(settings=run_settings(settings, len(plans), {}))

        features = SegmentFeatures(directory, recipe, solute.topology, self._interval)
        history = GrowingHistory(features, prepared)
        for plan in plans:
            for segment, start in zip(plan.segments, plan.starts, strict=True):
                history.add(read_segment(directory, segment), start)
        view, epoch = history.view(), len(plans) + 1
        with LocalPool(stages.workers) as pool:
            starts, summary, state, energies = stages.analyst(
                solute, list(view.names), first, pool
            ).analyse(
                view,
                history.load,
                (),
                epoch=epoch,
                n_starts=stages.config.sampling.walkers,
                state={},
            )
        plan = replace(plans[-1], epoch=epoch, starts=starts, inputs_through=epoch - 1)
        commit_plan(directory, replace(plan, summary=summary), state, energies)
        log.info("Question: %s", summary["question"])
        log.info("Epoch %d: %s", epoch - 1, describe_analysis(summary))

    def _without_physics(self, solute: Solute, first: Snapshot) -> PreparedSystem:
        temperature = self._stages.temperature
        notes = ["These runs were imported without a force field."]
        if self._stages.config.dynamics.temperature is None:
            notes.append(f"Free energies assume {temperature:g} K; dynamics.temperature sets it.")
        return PreparedSystem(
            system_xml="",
            integrator_xml="",
            atoms=solute.atoms,
            structures=[first],
            solute=np.arange(len(first.positions)),
            molecules=Molecules(solute.atoms).labels,
            solute_positions=first.positions,
            solvent="unknown",
            temperature=temperature,
            timestep=self._interval,
            friction=None,
            pressure=None,
            notes=notes,
        )
