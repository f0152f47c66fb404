"""Runs a selector on most of the trajectories, and judges its choice on the rest."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from adaptive_fs.builtin.selectors import (
    AllFeatures,
    FixedFeatures,
    LaplacianRanking,
    LaplacianSearch,
)
from adaptive_fs.errors import InputError, PluginError
from adaptive_fs.features.naming import ligand_distances, residues_of, torsion_groups
from adaptive_fs.kinetics.question import Question
from adaptive_fs.randomness import stream
from adaptive_fs.registry import Stage
from adaptive_fs.selection import evidence
from adaptive_fs.selection.committor_scorer import CommittorScorer
from adaptive_fs.selection.evidence import Scorer
from adaptive_fs.selection.folds import draw_trajectories
from adaptive_fs.selection.problem import Contrast, SelectionProblem
from adaptive_fs.selection.scorer import MAX_PAIRS
from adaptive_fs.selection.screen import MOST_CANDIDATES
from adaptive_fs.selection.survey import NotFinite, Survey, survey
from adaptive_fs.selection.threads import single_threaded_blas
from adaptive_fs.values import LazySequence
from adaptive_fs.workflows.select.data import Asked, FeatureFiles
from adaptive_fs.workflows.select.judge import judge
from adaptive_fs.workflows.select.result import Scores, SelectionResult

_FEWEST_TRAJECTORIES = 5
_PIECES = 10
_MOST_NAMED = 3
# Chance in the clustering moves a score by about this share, so a smaller loss is a tie.
_TIE = 0.01
# The stationary process alone scores 1.
_SOMETHING_SLOW = 1.25
# Below this, one lag's step is longer than the gap between the states.
_STATES_APART = 1.0
_MODEL = ("lag", "dim", "n_clusters", "n_timescales")


class Piece(NamedTuple):
    """Frames ``start:stop`` of a trajectory."""

    trajectory: int
    start: int
    stop: int


def evaluate(
    data: FeatureFiles, selector: Stage, settings: dict[str, Any], threads: int
) -> SelectionResult:
    """``settings`` has the model's, ``held_out``, ``resamples``, ``stride`` and ``random_seed``."""
    seed, overview = settings["random_seed"], _survey(data, settings["lag"], settings["stride"])
    pieces = _pieces(overview.lengths, settings["lag"])
    training, held_out = _split(data, pieces, settings["held_out"], stream(seed, 0, "hold out"))
    problem = SelectionProblem(
        data.names,
        _cut(data.arrays, training),
        rng=stream(seed, 0, "select"),
        state={},
        threads=threads,
        max_pairs=MAX_PAIRS,
        contrast=_contrast(data, training),
        found=data.asked.found if data.asked else (),
        **{key: settings[key] for key in _MODEL},
    )
    subset, both = _run(selector, problem), [*training, *held_out]
    scorer, arrays, contrast = problem.judge, _cut(data.arrays, both), _contrast(data, both)
    judgement = judge(problem, subset, arrays, contrast, stream(seed, 0, "judge"))
    verdict = judgement.held_out

    notes = [*data.notes, *_notes(data, overview, pieces, scorer), *_doubts(problem, verdict)]
    if data.asked:
        notes += _unseen_states(data.asked, training, held_out)
    columns = sorted(problem.columns(subset))
    subset = [data.names[column] for column in columns]
    is_all = bool(np.isin(scorer.candidates, columns).all())
    falls_back = getattr(selector.provider, "falls_back", False) and not data.asked
    if falls_back and is_all:
        notes.append("No subset beat all features in cross-validation.")
    elif falls_back and verdict.subset < verdict.all_features - _TIE * abs(verdict.all_features):
        notes.append("The best subset lost to all features on the held-out trajectories.")
        columns, is_all = np.union1d(scorer.candidates, columns).tolist(), True
    features, weights = [data.names[column] for column in columns], _weights(scorer, columns)
    listed = [] if is_all else columns
    others = evidence.interchangeable(data.arrays, overview.lengths, listed, scorer.candidates)
    shares = None
    if listed and settings["resamples"]:
        equivalents = [[column, *own] for column, own in zip(listed, others, strict=True)]
        try:
            shares = _stability(selector, problem, arrays, contrast, equivalents, settings)
        except (InputError, PluginError) as error:
            notes.append(f"How sure each choice is could not be found: {error}")
    return SelectionResult(
        features=features,
        columns=columns,
        weights=weights,
        autocorrelations=[
            float(overview.autocorrelation(np.array(c))) if overview.usable[c] else None
            for c in columns
        ],
        residues=_residues(features, weights),
        uses_all_features=is_all,
        subset=subset,
        held_out=verdict,
        cross_validated=judgement.cross_validated,
        fold_scores=judgement.fold_scores,
        n_candidates=len(data.names),
        n_frames=int(overview.lengths.sum()),
        trajectories={
            "training": [_label(data, overview, piece) for piece in training],
            "held_out": [_label(data, overview, piece) for piece in held_out],
        },
        ignored=_ignored(data, overview, scorer),
        settings=settings,
        notes=notes,
        question=data.asked.words if data.asked else str(Question()),
        score_name=problem.score_name,
        found=[name for name in features if name in problem.found],
        stability=shares,
        interchangeable={
            data.names[column]: [data.names[other] for other in own]
            for column, own in zip(listed, others, strict=True)
            if own
        },
    )


def _stability(
    selector: Stage,
    problem: SelectionProblem,
    arrays: Sequence[np.ndarray],
    contrast: Contrast | None,
    equivalents: list[list[int]],
    settings: dict[str, Any],
) -> list[float] | None:
    """Each of ``equivalents`` is a chosen column, then those interchangeable with it."""
    provider, rng = selector.provider, stream(settings["random_seed"], 0, "resample")
    if isinstance(provider, AllFeatures | FixedFeatures):
        return None
    if isinstance(provider, LaplacianSearch) and provider.preset != "paper":
        shorter = provider.model_copy(update=evidence.SHORT_SEARCH | {"fall_back": False})
        selector = replace(selector, provider=shorter)

    def choose_again(
        among: np.ndarray, half: Sequence[np.ndarray], part: Contrast | None
    ) -> list[int]:
        names = [problem.names[column] for column in among]
        smaller = SelectionProblem(
            names,
            half,
            rng=rng,
            state={},
            threads=problem.threads,
            contrast=part,
            found=[name for name in problem.found if name in names],
            **{key: settings[key] for key in _MODEL},
        )
        return smaller.columns(_run(selector, smaller))

    columns = [own[0] for own in equivalents]
    pinned = provider.pinned if isinstance(provider, LaplacianSearch | LaplacianRanking) else ()
    equivalents = evidence.unforced(equivalents, problem.columns([*problem.found, *pinned]))
    among = evidence.shortlist(problem.judge, columns, torsion_groups(problem.names))
    return evidence.stability(
        choose_again, arrays, contrast, among, equivalents, settings["resamples"], rng
    )


def _survey(data: FeatureFiles, lag: int, stride: int) -> Survey:
    try:
        return survey(data.arrays, lag)
    except NotFinite as fault:
        raise InputError(
            f"'{data.labels[fault.trajectory]}', frame {fault.frame * stride}: "
            f"'{data.names[fault.column]}' is not a finite number; mend or cut the trajectory"
        ) from None


def _pieces(lengths: np.ndarray, lag: int) -> list[Piece]:
    """Return whole trajectories, unless they are too few or too uneven to split fairly."""
    useful = np.flatnonzero(lengths > lag).tolist()
    total, pieces = lengths[useful].sum(), []
    cut = len(useful) < _FEWEST_TRAJECTORIES or lengths.max() > total / 3
    for index in useful:
        length = int(lengths[index])
        count = max(1, min(round(_PIECES * length / total), length // (2 * lag))) if cut else 1
        pieces += [
            Piece(index, length * i // count, length * (i + 1) // count) for i in range(count)
        ]
    if len(pieces) < 3:
        raise InputError(
            f"{total} frames are too few to hold some out at a lag of {lag}; "
            "add trajectories or shorten --lag"
        )
    return pieces


def _split(
    data: FeatureFiles, pieces: list[Piece], share: float, rng: np.random.Generator
) -> tuple[list[Piece], list[Piece]]:
    count = min(max(1, round(share * len(pieces))), len(pieces) - 2)
    cores = _cut(data.asked.cores, pieces) if data.asked else None
    out = draw_trajectories(len(pieces), count, cores, rng).tolist()
    training = [piece for piece, held in zip(pieces, out, strict=True) if not held]
    return training, [piece for piece, held in zip(pieces, out, strict=True) if held]


def _cut(by_trajectory: Sequence[np.ndarray], pieces: list[Piece]) -> Sequence[np.ndarray]:
    def get(index: int) -> np.ndarray:
        trajectory, start, stop = pieces[index]
        return by_trajectory[trajectory][start:stop]

    return LazySequence(len(pieces), get)


def _contrast(data: FeatureFiles, pieces: list[Piece]) -> Contrast | None:
    if not data.asked:
        return None
    arrays, cores = _cut(data.arrays, pieces), _cut(data.asked.cores, pieces)
    return Contrast(arrays, cores, [False] * len(pieces), range(len(pieces)))


def _label(data: FeatureFiles, overview: Survey, piece: Piece) -> str:
    whole = piece.stop - piece.start == overview.lengths[piece.trajectory]
    return data.labels[piece.trajectory] + ("" if whole else f"[{piece.start}:{piece.stop}]")


def _run(selector: Stage, problem: SelectionProblem) -> list[str]:
    answer = selector.call("select", problem)
    try:
        names = [problem.names[column] for column in problem.columns(answer)]
    except (InputError, TypeError) as error:
        raise selector.nonsense(f"must return names of features: {error}") from None
    if not names:
        raise selector.nonsense("returned no names")
    return names


def _weights(scorer: Scorer, columns: list[int]) -> list[float]:
    shares = np.zeros(scorer.n_features)
    rows = np.flatnonzero(np.isin(scorer.candidates, columns))
    if len(rows):
        with single_threaded_blas():
            shares[scorer.candidates[rows]] = evidence.guide_of(scorer).shares(rows)
    return (shares[columns] / (shares.sum() or 1)).tolist()


def _residues(features: list[str], weights: list[float]) -> dict[str, float]:
    involved = [residues_of(name) for name in features]
    ligands = {involved[column][0] for column in ligand_distances(features) if involved[column]}
    shares: dict[str, float] = defaultdict(float)
    for residues, weight in zip(involved, weights, strict=True):
        # A ligand is at one end of all its distances, which says nothing about the protein.
        telling = [residue for residue in residues if residue not in ligands] or residues
        for residue in telling:
            shares[residue] += weight / len(telling)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _usable(overview: Survey, scorer: Scorer) -> np.ndarray:
    # A frozen feature fools only the GMRQ, to which it looks perfectly slow.
    return (
        ~overview.constant if isinstance(scorer, CommittorScorer) else scorer.sample.survey.usable
    )


def _ignored(data: FeatureFiles, overview: Survey, scorer: Scorer) -> dict[str, list[str]]:
    frozen = ~_usable(overview, scorer) & ~overview.constant
    return {
        reason: [data.names[column] for column in np.flatnonzero(marked)]
        for reason, marked in (("constant", overview.constant), ("frozen", frozen))
    }


def _notes(
    data: FeatureFiles, overview: Survey, pieces: list[Piece], scorer: Scorer
) -> Iterator[str]:
    used = {piece.trajectory for piece in pieces}
    if skipped := [label for index, label in enumerate(data.labels) if index not in used]:
        yield f"Skipped as no longer than the lag: {_some(skipped)}."
    if len(pieces) > len(used):
        yield (
            f"The trajectories are too few or too uneven to hold whole ones out, so they were cut "
            f"into {len(pieces)} pieces."
        )
    ignored = _ignored(data, overview, scorer)
    if ignored["constant"]:
        yield f"Ignored as constant: {_some(ignored['constant'])}."
    if ignored["frozen"]:
        yield f"Ignored as frozen within each training trajectory: {_some(ignored['frozen'])}."
    if _usable(overview, scorer).sum() > MOST_CANDIDATES:
        kind = "telling" if isinstance(scorer, CommittorScorer) else "slow and distinct"
        yield (
            f"The features were screened down to {len(scorer.candidates)} {kind} ones; "
            '"all features" means those, and random subsets are drawn from them.'
        )


def _doubts(problem: SelectionProblem, held_out: Scores) -> Iterator[str]:
    best = max(held_out.subset, held_out.all_features)
    if problem.tells_states_apart and best < _STATES_APART:
        yield (
            "The features hardly tell the states apart on the held-out trajectories, so the choice "
            "means little; shorten --lag, or add features or trajectories."
        )
    elif not problem.tells_states_apart and best < _SOMETHING_SLOW:
        yield (
            "The held-out trajectories show nothing slow at this lag, so the choice means little; "
            "shorten --lag, or add features or trajectories."
        )


def _unseen_states(asked: Asked, training: list[Piece], held_out: list[Piece]) -> Iterator[str]:
    seen, judged = (
        np.unique(np.concatenate([*_cut(asked.cores, p)])) for p in (training, held_out)
    )
    if missing := [name for k, name in enumerate(asked.states) if k not in seen]:
        few = len(asked.states) - len(missing) < 2
        outcome = "there are no two states to tell apart, and the score is the GMRQ"
        yield f"No training trajectory visits {_some(missing)}" + (
            f", so {outcome}." if few else "."
        )
    if missing := [name for k, name in enumerate(asked.states) if k in seen and k not in judged]:
        yield f"No held-out trajectory visits {_some(missing)}, so their scores are optimistic."


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
