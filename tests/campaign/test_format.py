"""A stored campaign of format 1 must open, whole, in every later version. Never regenerate it."""

import shutil
from pathlib import Path

import mdtraj as md
import numpy as np

from adaptive_fs import Campaign
from adaptive_fs.driver.repair import repair
from adaptive_fs.store.directory import CampaignDirectory

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1"


def test_a_format_1_campaign_opens_whole_and_resumes(tmp_path, caplog):
    path = shutil.copytree(FIXTURE, tmp_path / "old")
    assert repair(CampaignDirectory(path)) == []
    campaign = Campaign.open(path)
    assert campaign.status()["epochs_done"] == 2
    assert campaign.segments() == [(1, 1), (1, 2), (2, 1), (2, 2)]
    for (epoch, walker), trajectory in zip(
        campaign.segments(), campaign.trajectories(), strict=True
    ):
        files = sorted(FIXTURE.glob(f"epochs/000{epoch}/walker-00{walker}/part-*/solute.trr"))
        direct = md.load(files, top=FIXTURE / "system/solute.pdb")
        assert (len(files), len(direct)) == (2, 9)
        np.testing.assert_array_equal(trajectory.xyz, direct.xyz)
    assert [len(weights) for weights in campaign.weights()] == [9] * 4
    assert "These weights are a guess" in caplog.text
    energies = campaign.energies()
    assert energies

    assert campaign.run({"sampling.epochs": 3}).status()["epochs_done"] == 3
    assert campaign.energies()[: len(energies)] == energies
