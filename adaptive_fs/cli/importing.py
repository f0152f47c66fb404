"""``import``."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from adaptive_fs.cli.arguments import (
    Assignments,
    FrameInterval,
    IgnoreTimes,
    QuestionKind,
    SoluteSelection,
    States,
    Top,
    config_overrides,
)
from adaptive_fs.cli.progress import show_progress
from adaptive_fs.cli.run import Out


def import_runs(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE...", help="An HTMD campaign, or trajectories or folders."),
    ],
    out: Out,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A TOML config. Continuing needs one with [system]."),
    ] = None,
    frame_interval: FrameInterval = None,
    assignments: Assignments = None,
    ignore_times: IgnoreTimes = False,
    state: States = None,
    question: QuestionKind = None,
    top: Top = None,
    solute: SoluteSelection = None,
) -> None:
    """Make another program's runs the first epochs of a new campaign."""
    from adaptive_fs.workflows.importing import import_campaign

    try:
        with show_progress() as listener:
            campaign = import_campaign(
                sources,
                out,
                config=config,
                overrides=config_overrides(assignments, state, question),
                frame_interval=frame_interval,
                top=top,
                solute=solute,
                ignore_times=ignore_times,
                progress=listener,
            )
    except KeyboardInterrupt:
        print("Stopped. Nothing was imported.", file=sys.stderr)
        raise typer.Exit(130) from None
    print("", *campaign.estimates().describe(), sep="\n")
