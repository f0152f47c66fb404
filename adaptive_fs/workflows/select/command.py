"""Feature selection on existing trajectories or feature arrays, from options to result."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from adaptive_fs.builtin.featurizers import default_feature_tables
from adaptive_fs.config import Config, Table
from adaptive_fs.cores import available_cores
from adaptive_fs.errors import InputError
from adaptive_fs.hookspecs import FEATURIZER, SELECTOR
from adaptive_fs.kinetics.question import Kind, Question
from adaptive_fs.kinetics.sites import ligand_of
from adaptive_fs.offline.trajectories import WITH_TOPOLOGY, load_topology, read_chunks
from adaptive_fs.options import TIME, BareNames, FileFinder, InputFile, Options, Time, validate
from adaptive_fs.registry import Registry
from adaptive_fs.selection.evidence import RESAMPLES
from adaptive_fs.selection.scorer import MOST_CLUSTERS
from adaptive_fs.workflows.select.evaluate import evaluate
from adaptive_fs.workflows.select.inputs import (
    ARRAY_SUFFIXES,
    FeatureFiles,
    Scratch,
    featurized,
    from_arrays,
)
from adaptive_fs.workflows.select.question import ask
from adaptive_fs.workflows.select.result import SelectionResult

_LAGS_PER_TRAJECTORY = 40
_LONGEST_DEFAULT_LAG = 25
_FRAMES_PER_CLUSTER = 40


class SelectOptions(Options):
    """The options of ``select``. ``lag`` is a number of frames, after the stride, or a time."""

    top: InputFile | None = None
    names: InputFile | None = None
    frame_interval: Time | None = Field(None, gt=0)
    lag: str | None = None
    stride: int = Field(1, ge=1)
    periodic: bool | None = None
    dim: int = Field(5, ge=1, le=100)
    n_clusters: int | None = Field(None, ge=2, le=MOST_CLUSTERS)
    n_timescales: int = Field(4, ge=1, le=100)
    held_out: float = Field(0.3, gt=0, lt=1)
    resamples: int | None = Field(None, ge=0, le=1_000)
    random_seed: int = Field(0, ge=0)
    threads: int | None = Field(None, ge=1, le=1_024)

    @property
    def interval(self) -> float | None:
        """The time in ps between the frames that are read."""
        return self.frame_interval and self.frame_interval * self.stride

    def lag_in_frames(self) -> int | None:
        if self.lag is None:
            return None
        text = self.lag.strip().casefold().removesuffix("frames").removesuffix("frame").strip()
        if text.removeprefix("-").isdecimal():
            frames = float(text)
        else:
            try:
                time = TIME.parse(text)
            except InputError as error:
                raise InputError(f"--lag: {error}, or as a number of frames") from None
            if not self.interval:
                raise InputError(
                    "--lag is a time, and the times in trajectory files are often wrong; "
                    'state the time between frames, as --frame-interval "0.1 ns"'
                )
            frames = time / self.interval
        if not 1 - 1e-6 <= frames < 1e9 or abs(frames - round(frames)) > 1e-6:
            raise InputError(f"--lag is {frames:g} frames; make it a whole number, at least 1")
        return round(frames)


class _Providers(Options):
    plugins: list[InputFile] = Field([])
    features: list[Table] = Field([])
    selector: Table = Field({})
    states: dict[str, str] = Field({})
    question: Kind | None = None


def select_from_files(
    typed_files: Sequence[Path],
    options: SelectOptions,
    config: Mapping[str, Any],
    base: Path = Path(),
    progress: Callable[[str], None] = lambda message: None,
) -> SelectionResult:
    """``config`` may be a whole campaign's. ``base`` is the folder that its paths are relative to.

    Its plugins, features, selector, states and question are used.
    """
    files, lag, finder = _checked_files(typed_files), options.lag_in_frames(), FileFinder(base)
    unused = Config.model_fields.keys() - _Providers.model_fields.keys()
    used = {key: table for key, table in config.items() if key not in unused}
    providers = validate(_Providers, used, files=finder)
    registry = Registry(providers.plugins)
    table = {"name": "laplacian-ga"} | providers.selector
    selector = registry.build(SELECTOR, table, "selector", finder)

    if len(providers.states) == 1:
        raise InputError("declare two or more states, or none")
    ligand = None

    def check(names: list[str]) -> None:
        Question.of(names, providers.states, ligand, providers.question)
        if hasattr(selector.provider, "check"):
            selector.call("check", names)

    with tempfile.TemporaryFile() as file:
        if files[0].suffix.lower() in ARRAY_SUFFIXES:
            if providers.features:
                raise InputError("npy and npz files already hold features; name no featurizers")
            featurizers, data = [], from_arrays(files, options.names, Scratch(file), options.stride)
            check(data.names)
        else:
            topology = load_topology(_topology_file(files[0], options))
            ligand = ligand_of(next(read_chunks(files[0], topology, periodic=options.periodic)))
            tables = providers.features or default_feature_tables(topology)
            featurizers = [registry.build(FEATURIZER, t, "features", finder) for t in tables]
            data = featurized(
                files,
                topology,
                featurizers,
                Scratch(file),
                stride=options.stride,
                periodic=options.periodic,
                check=check,
                progress=progress,
            )
        paper = getattr(selector.provider, "preset", None) == "paper"
        if not paper:
            question = Question.of(data.names, providers.states, ligand, providers.question)
            data = replace(data, asked=ask(question, data))
        settings = _resolved(options, lag, data, paper) | {
            "features": [stage.settings(BareNames()) for stage in featurizers],
            "selector": selector.settings(BareNames()),
            **providers.model_dump(include={"states", "question"}, exclude_defaults=True),
        }
        progress(f"Choosing among {len(data.names):,} features")
        data = replace(data, labels=_shortened(data.labels))
        return evaluate(data, selector, settings, options.threads or available_cores())


def _shortened(labels: list[str]) -> list[str]:
    """Drop the folder that all share, so that a saved result holds no absolute path."""
    paths = [Path(label).absolute() for label in labels]
    shared = os.path.commonpath([path.parent for path in paths])
    return [str(path.relative_to(shared)) for path in paths]


def _checked_files(typed: Sequence[Path]) -> list[Path]:
    seen: set[Path] = set()
    for file in typed:
        found = FileFinder().find(str(file)).resolve()
        if found in seen:
            raise InputError(f"'{file}' is given twice, so none could be held out; give it once")
        seen.add(found)
    if len({file.suffix.lower() in ARRAY_SUFFIXES for file in typed}) != 1:
        raise InputError("give either trajectories or npy and npz feature files, not both")
    return [file.expanduser() for file in typed]


def _topology_file(first: Path, options: SelectOptions) -> Path:
    if options.names:
        raise InputError("--names is for npy and npz files; featurizers name their own features")
    if not options.top and first.suffix.lower() not in WITH_TOPOLOGY:
        raise InputError(f"'{first}' does not name its atoms; add --top with a pdb, gro or prmtop")
    return options.top or first


def _resolved(
    options: SelectOptions, lag: int | None, data: FeatureFiles, paper: bool
) -> dict[str, Any]:
    lengths = [len(array) for array in data.arrays]
    usual_lag = np.clip(round(np.median(lengths) / _LAGS_PER_TRAJECTORY), 1, _LONGEST_DEFAULT_LAG)
    if data.asked:
        # A committor needs no Markov model, and over the shortest lag its features stand out most.
        usual_lag = 1
    # The paper's search has no short form, and takes too long to repeat unasked.
    resamples = RESAMPLES * (not paper) if options.resamples is None else options.resamples
    usual_clusters = max(
        min(100, sum(lengths) // _FRAMES_PER_CLUSTER), 2 * options.n_timescales + 2
    )
    return options.model_dump(
        include={"dim", "n_timescales", "stride", "held_out", "random_seed"}
    ) | {
        "lag": lag or int(usual_lag),
        "n_clusters": options.n_clusters or usual_clusters,
        "resamples": resamples,
        "frame_interval_ps": options.interval,
    }
