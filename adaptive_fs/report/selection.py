"""The page for ``adaptive-fs select``."""

import numpy as np
from matplotlib.figure import Figure

from adaptive_fs.report.drawing import BLUE, GREY, bars, picture
from adaptive_fs.report.page import Page, Section, Table
from adaptive_fs.workflows.select.result import SelectionResult


def selection_page(result: SelectionResult) -> Page:
    """Return the page of the chosen features and the evidence for them."""
    held_out, trajectories = result.held_out, result.trajectories
    if result.uses_all_features:
        found = f"Use all {len(result.features):,} usable features; no subset did better."
    else:
        found = f"Use {len(result.features):,} of the {result.n_candidates:,} features."
    residues = ", ".join(list(result.residues)[:6])
    weights = dict(zip(result.features, result.weights, strict=True))
    rows = [
        (name, weight, autocorrelation, result.sureness(name), result.alike(name))
        for name, weight, autocorrelation in zip(
            result.features, result.weights, result.autocorrelations, strict=True
        )
    ]
    share = f"share of {result.weighed_in}"
    chance = ""
    if held_out.random_mean is not None:
        chance = f"random subsets of the same size {held_out.random_mean:.2f}, "
    answer = {
        "What was found": [
            f"The question assumed: {result.question}.",
            found,
            *([f"The residues that matter most: {residues}."] * bool(residues)),
        ],
        "Does it hold?": [
            f"On {len(trajectories['held_out'])} trajectories that the search never saw, the "
            f"selector's features have a {result.score_name} of {held_out.subset:.2f}, "
            f"{chance}and all features {held_out.all_features:.2f}. Higher is better."
        ],
        "Notes": result.notes,
    }
    features = [
        bars(weights, share, "The features with the most weight."),
        bars(result.residues, share, "The residues with the most weight.") if residues else None,
        Table(
            ["Feature", "Share", "Autocorrelation at the lag", "Chosen", "Interchangeable with"],
            sorted(rows, key=lambda r: -r[1]),
        ),
    ]
    ignored = [(name, why) for why, names in result.ignored.items() for name in names]
    method = [
        Table(["Setting", "Value"], [(key, str(value)) for key, value in result.settings.items()]),
        Table(["Ignored feature", "Why"], ignored),
        Table(["Held-out trajectory"], [(name,) for name in trajectories["held_out"]]),
    ]
    return Page(
        "Feature selection",
        f"{result.n_candidates:,} features of {result.n_frames:,} frames",
        answer,
        [
            Section("Features and residues", features),
            Section("Scores", [_scores(result)]),
            Section("Method", method),
        ],
    )


@picture()
def _scores(figure: Figure, result: SelectionResult) -> str:
    axes = figure.subplots()
    kinds = (
        ("subset", "selector's features", BLUE, -0.27),
        ("random_mean", "random subsets", "lightsteelblue", 0),
        ("all_features", "all", GREY, 0.27),
    )
    for key, name, colour, shift in kinds:
        heights = [getattr(scores, key) for scores in (result.cross_validated, result.held_out)]
        if None not in heights:
            axes.bar(np.arange(2) + shift, heights, 0.25, color=colour, label=name)
        folds = [score for score in result.fold_scores.get(key, []) if score is not None]
        axes.plot([shift] * len(folds), folds, "k.")
    axes.set_xticks([0, 1], ["cross-validated", "held out"])
    axes.set_ylabel(result.score_name)
    figure.legend(loc="outside upper center", ncols=3)
    return "Dots are single folds. The search saw those folds, so judge by the held-out scores."
