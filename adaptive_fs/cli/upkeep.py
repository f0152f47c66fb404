"""``fork`` and ``repair``."""

from pathlib import Path
from typing import Annotated

import typer

from adaptive_fs.cli.arguments import CampaignFolder
from adaptive_fs.store import fork as forking
from adaptive_fs.store.directory import CampaignDirectory


def fork(
    directory: CampaignFolder,
    new: Annotated[Path, typer.Argument(help="The folder to create.")],
    epoch: Annotated[
        int | None, typer.Option(help="The last epoch to keep; by default, all that are done.")
    ] = None,
    same_seed: Annotated[
        bool, typer.Option("--same-seed", help="Keep the random seed, to repeat the original.")
    ] = False,
) -> None:
    """Branch a campaign after any epoch. The original is not changed."""
    kept = forking.fork(CampaignDirectory.open(directory), CampaignDirectory(new), epoch, same_seed)
    print(f"{new} holds the first {kept} epochs of {directory}.")
    print("It keeps the random seed." if same_seed else "It has a random seed of its own.")


def repair(directory: CampaignFolder) -> None:
    """Check every file, and restore or set aside the damaged ones."""
    from adaptive_fs.driver import repair as repairing

    print(*repairing.repair(CampaignDirectory(directory)) or ["Nothing is damaged."], sep="\n")
