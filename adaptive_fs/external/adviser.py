"""Chooses the next starts for runs that another program made."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from adaptive_fs.errors import CampaignBusy, InputError, TooFewData
from adaptive_fs.executors.local import LocalPool
from adaptive_fs.external.folders import HtmdFolders
from adaptive_fs.external.memory import Answer, Memory
from adaptive_fs.external.runs import Piece, Run, child_name, number_of, number_runs
from adaptive_fs.external.scans import ScanCache, json_digest
from adaptive_fs.external.setup import AnalysisSetup
from adaptive_fs.external.solute import Solute
from adaptive_fs.external.survey import Survey
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.values import Frame, SegmentId, Start

MOST_STARTS = 10_000
# What an analysis says without knowing the time between frames.
_TIMELESS = ["features", "n_candidates", "gmrq", "gmrq_all", "n_states", "phase", "fallback"]
_TIMELESS += ["energies", "n_segments", "n_frames", "goal", "selection_note", "question", "score"]


def check_count(count: int) -> None:
    if not (hasattr(count, "__index__") and 1 <= count <= MOST_STARTS):
        raise InputError(f"the count is {count!r}; ask for 1 to {MOST_STARTS:,} starts")


@contextmanager
def work_folder(path: Path | None) -> Iterator[CampaignDirectory]:
    """Hold the folder that keeps features, state and energies; a passing one if it is None."""
    with ExitStack() as stack:
        directory = CampaignDirectory(path or stack.enter_context(tempfile.TemporaryDirectory()))
        if directory.marker.exists():
            raise InputError(f"'{path}' holds a campaign; keep the work in a folder of its own")
        try:
            stack.enter_context(directory.locked())
        except CampaignBusy:
            raise CampaignBusy(f"another call is at work in '{path}'; wait for it to end") from None
        directory.sweep()
        yield directory


class Adviser:
    """Surveys ``runs``, and answers from them. The stages' directory must be held meanwhile."""

    def __init__(
        self,
        runs: Sequence[Run],
        solute: Solute,
        stages: AnalysisSetup,
        pool: LocalPool,
        htmd: HtmdFolders | None = None,
    ) -> None:
        config, directory = stages.config, stages.directory
        self._stages, self._pool = stages, pool
        self._interval = config.sampling.frame_interval
        if self._interval is None and (config.model.lag or config.stop.simulated):
            key = "model.lag" if config.model.lag else "stop.simulated"
            raise InputError(
                f"{key} needs the time between frames, and that stored in files is often wrong; "
                "set sampling.frame_interval"
            )
        self.memory = Memory(
            directory.root / "answers", lambda name: bool(htmd and (htmd.input / name).exists())
        )
        remembered = self.memory.numbers()
        numbers = number_runs(runs, remembered, self.memory.last_epoch)
        self._new_numbers: dict[str, Sequence[int]] = {
            run.name: number
            for run, number in zip(runs, numbers, strict=True)
            if number not in (remembered.get(run.name), number_of(run.name))
        }
        self._epoch = max(number.epoch for number in numbers) + 1
        self._recipe = stages.recipe_for(solute.topology)
        self._cache = ScanCache(directory.cache, solute, self._recipe)
        self.survey = Survey(runs, numbers, self._cache, pool)
        if not self.survey.timelines:
            cause = self.survey.notes[0] if self.survey.notes else "No run has any output yet."
            raise TooFewData(f"there is no frame to choose from. {cause}")
        timelines = self.survey.timelines.values()
        self.data = json_digest([(line.run.name, len(line)) for line in timelines])
        self._unstartable = self._find_unstartable()

    def _mark(self, piece: Piece) -> Path:
        return self._stages.directory.root / "unsound" / self._cache.entry(piece).name

    def _find_unstartable(self) -> set[SegmentId]:
        lacking = {
            id
            for id, line in self.survey.timelines.items()
            if line.run.is_filtered
            and (not line.run.whole or any(self._mark(file).exists() for file in line.run.whole))
        }
        # With no solvent at all the starts can still be listed, for the user to fetch.
        return lacking if len(lacking) < len(self.survey.timelines) else set()

    def distrust(self, file: Piece) -> bool:
        """Take no start from an unfiltered file until it changes. Say whether that can help."""
        self._mark(file).parent.mkdir(exist_ok=True)
        self._mark(file).touch()
        before, self._unstartable = self._unstartable, self._find_unstartable()
        return self._unstartable > before

    def notes(self) -> list[str]:
        survey = self.survey
        notes, stored = list(survey.notes), survey.stored_intervals()
        if len(stored) > 1:
            notes.append(
                f"The files state {survey.describe_intervals()} between frames, but all are "
                "taken to be alike; remove any that are not."
            )
        if self._unstartable:
            first = survey.timelines[min(self._unstartable)].run.name
            notes.append(
                f"Runs without sound files in data/ are analysed, but give no starts: "
                f"{len(self._unstartable)}, the first being {first}."
            )
        return notes

    def answer(self, count: int) -> Answer:
        """Return ``count`` starts; the very same as before if nothing has changed since."""
        stages, survey, memory = self._stages, self.survey, self.memory
        code = [stages.selector.code_digest(), stages.seeder.code_digest(), self._recipe.key]
        content = [[scan.digest for scan in survey.scans()], sorted(self._unstartable)]
        lineage = [line.origin for line in survey.timelines.values()]
        question = json_digest(
            [count, stages.settings_for(survey.solute.topology), code, content, lineage]
        )
        for answer in memory.about(self.data):
            is_current = answer.epoch == self._epoch or memory.is_written(answer)
            if answer.question == question and is_current:
                return answer

        history = survey.history(self._interval or 1.0, stages.temperature, memory.suggested())
        first = survey.frame(Frame(history.segments[0], 0)) if stages.energy else None
        analyst = stages.analyst(survey.solute, list(history.names), first, self._pool)
        starts, summary, state, _ = analyst.analyse(
            history,
            survey.load,
            self._unstartable,
            epoch=self._epoch,
            n_starts=count,
            state=memory.state_before(self.data),
        )
        named = [self._named(walker, start) for walker, start in enumerate(starts, 1)]
        answer = Answer(self.data, question, self._epoch, named, summary, self._new_numbers)
        answer = memory.add(answer, state)
        stages.registry.notify("afs_epoch_planned", epoch=self._epoch, summary=deepcopy(summary))
        return answer

    def _named(self, walker: int, start: Start) -> dict[str, Any]:
        origin = start.origin
        if not isinstance(origin, Frame):  # the nearest thing here to an input structure
            founders = [line.id for line in self.survey.timelines.values() if not line.origin]
            founders = [id for id in founders if id not in self._unstartable] or founders
            origin = Frame(founders[origin % len(founders)], 0)
        parent, piece, frame = self.survey.locate(origin)
        source = f"{parent.run.label}p{piece}f{frame}"
        return {
            "name": child_name(SegmentId(self._epoch, walker), source),
            "parent": parent.id,
            "piece": piece,
            "frame": frame,
            "reason": start.reason,
            "notes": start.notes,
        }

    def findings(self, answer: Answer) -> dict[str, Any]:
        """Return the analysis, without times unless the user has stated the frame interval."""
        summary = answer.summary
        return summary if self._interval else {k: summary[k] for k in _TIMELESS if k in summary}

    def reason_to_stop(self, answer: Answer) -> str | None:
        stages, summary = self._stages, answer.summary
        epochs = stages.config.sampling.epochs
        if epochs and answer.epoch > epochs:
            return f"sampling.epochs is {epochs}"
        return stages.reason_to_stop(summary, answer.epoch - 1, summary["simulated_ps"])
