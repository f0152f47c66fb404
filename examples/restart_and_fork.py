"""Extend a campaign, swap its selector for a one-file plugin, and compare it with a fork.

    python examples/restart_and_fork.py [FOLDER]

Kill it at any moment and run it again: it goes on from where it was.
"""

import sys
from pathlib import Path

import adaptive_fs
from adaptive_fs import Campaign

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "restart-and-fork")
config = {
    "plugins": [Path(__file__).with_name("slowest_first.py")],
    "system": {
        "structure": Path(adaptive_fs.__file__).parent / "demo" / "alanine-dipeptide.pdb",
        "forcefield": ["amber99sbildn.xml"],
        "solvent": "vacuum",
    },
    "sampling": {"epochs": 2, "walkers": 8, "length": "10 ps"},
}

main = Campaign.create(config, folder / "main").run()
if not (folder / "branch").exists():
    main.fork(folder / "branch", epoch=2)  # it draws a random seed of its own

main.run({"sampling.epochs": 4})
branch = Campaign.open(folder / "branch")
branch.run({"sampling.epochs": 4, "selector.name": "slowest-first"})

for campaign in (main, branch):
    print(f"{campaign.path.name}: {', '.join(campaign.selected_features())}")
    print(f"  changes: {campaign.status()['changes']}")
