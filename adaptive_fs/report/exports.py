"""The files beside a report: structures, paths and tables."""

from collections.abc import Sequence
from pathlib import Path

from adaptive_fs.campaign import Campaign
from adaptive_fs.driver.walker import load_system
from adaptive_fs.report.folder import ExportFolder
from adaptive_fs.report.model import exported_tables
from adaptive_fs.report.page import Cell, Table
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.trr import write_trr
from adaptive_fs.values import Frame, Start


def export(campaign: Campaign, path: Path, paths: Sequence[tuple[tuple[int, int], int]]) -> None:
    folder = ExportFolder(path)
    prepared = load_system(CampaignDirectory(campaign.path))[0]
    solute = prepared.atoms.subset(prepared.solute)
    for (epoch, walker), frame in paths:
        route = campaign.path_to(((epoch, walker), frame))
        with folder.new(f"path-{epoch}-{walker}-{frame}.trr") as scratch:
            write_trr(scratch, route.xyz, route.unitcell_vectors, route.time)

    estimates, segments = campaign.estimates(), campaign.segments()
    folder.remove("state-*.pdb")  # states are numbered anew each time
    for number, state in enumerate(estimates.states):
        if state.representative is None:
            continue
        segment, frame = state.representative
        xyz = campaign.trajectories()[segments.index(segment)].xyz[frame]
        with folder.new(f"state-{number}.pdb") as scratch:
            solute.write_pdb(scratch, xyz)
    for name, table in (exported_tables(estimates) | _history_tables(campaign)).items():
        with folder.new(f"{name}.csv") as scratch:
            table.save(scratch)


def _origin(start: Start) -> list[Cell]:
    if isinstance(start.origin, Frame):
        return [*start.origin.segment, start.origin.frame]
    return [None, None, None]


def _history_tables(campaign: Campaign) -> dict[str, Table]:
    analyses = [(plan.inputs_through, plan.summary) for plan in campaign.plans() if plan.summary]
    keys = ["simulated_ps", "gmrq", "gmrq_all", "n_states", "phase"]
    starts = zip(campaign.segments(), campaign.starts(), strict=True)
    energy_keys = ["energy", "std", "departure"]
    return {
        "epochs": Table(
            ["epoch", *keys], [[epoch, *(found[key] for key in keys)] for epoch, found in analyses]
        ),
        "features": Table(
            ["epoch", "feature"],
            [[epoch, name] for epoch, found in analyses for name in found["features"]],
        ),
        "starts": Table(
            [
                "epoch",
                "walker",
                "parent_epoch",
                "parent_walker",
                "parent_frame",
                "reason",
                "purpose",
            ],
            [[*segment, *_origin(start), start.reason, start.purpose] for segment, start in starts],
        ),
        "energies": Table(
            ["epoch", "walker", "frame", *(f"{key}_kJ_mol" for key in energy_keys), "source"],
            [
                [
                    *record["frame"].values(),
                    *(record[key] for key in energy_keys),
                    "predicted" if record["predicted"] else "reference",
                ]
                for record in campaign.energies()
            ],
        ),
    }
