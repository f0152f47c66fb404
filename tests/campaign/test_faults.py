import json
import resource
import shutil

import numpy as np
import pytest

from adaptive_fs import Campaign
from adaptive_fs.driver import walker as walker_module
from adaptive_fs.driver.repair import repair
from adaptive_fs.driver.walker import Walker
from adaptive_fs.engine.dynamics import run_part
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.errors import DamagedFile, PluginError, SimulationError
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.plans import read_plan
from adaptive_fs.store.segments import read_segment
from adaptive_fs.values import SegmentId

PART = "epochs/0002/walker-003/part-002"
ONE_MORE = {"sampling.epochs": 5}


def truncate(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def alter(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def mend(path):
    return "\n".join(repair(CampaignDirectory(path)))


@pytest.mark.parametrize(
    ("damage", "file"),
    [
        (truncate, f"{PART}/solute.trr"),
        (alter, "epochs/0001/walker-001/part-001/solute.trr"),
        (delete, f"{PART}/end.npz"),
        (truncate, "system/system.xml"),
    ],
)
def test_damage_is_named_and_restored_exactly(finished, reference, outcome, damage, file):
    damage(finished / file)
    with pytest.raises(DamagedFile, match=file):
        Campaign.open(finished).weights()
    assert "Set aside" not in mend(finished)
    assert (finished / file).read_bytes() == (reference.path / file).read_bytes()
    assert outcome(finished) == outcome(reference.path)


def test_the_command_line_names_damage_and_its_mend(cli, finished):
    alter(finished / PART / "solute.trr")
    refusal = cli("run", "--out", finished, check=False)
    assert refusal.returncode == 1
    assert f"{PART}/solute.trr" in refusal.stderr
    assert "adaptive-fs repair" in refusal.stderr
    assert "epoch 2 walker 3" in cli("repair", finished).stdout
    assert cli("repair", finished).stdout == "Nothing is damaged.\n"


def test_what_cannot_be_restored_is_set_aside_and_the_rest_goes_on(finished, reference):
    delete(finished / PART)
    delete(finished / "epochs/0001/walker-002/part-001")
    with pytest.raises(DamagedFile):
        Campaign.open(finished).trajectories()
    assert "epoch 2 walker 3 from frame 21 on" in mend(finished)
    assert len(list((finished / "set-aside").glob("*walker-002*/solute.trr"))) == 1
    campaign = Campaign.open(finished).run(ONE_MORE)
    assert campaign.status()["cut_short"] == [[1, 2, 0], [2, 3, 21]]
    kept = dict(zip(campaign.segments(), campaign.trajectories(), strict=True))
    assert len(kept) == 29
    np.testing.assert_array_equal(kept[2, 3].xyz, reference.trajectories()[8].xyz[:21])


def as_if_from_a_gpu(path):
    """So that no part can be made again."""
    choice = PlatformChoice("CUDA", {}, 1, 1, 1e-4)
    CampaignDirectory(path).update_last_run(platform={"choice": vars(choice)})


def test_what_lacks_only_its_checksums_is_kept(finished, reference, outcome):
    as_if_from_a_gpu(finished)
    delete(finished / PART / "checksums.json")
    delete(finished / "system/checksums.json")
    truncate(finished / "epochs/0003/plan/checksums.json")
    assert mend(finished).count("new checksums") == 3
    assert outcome(finished) == outcome(reference.path)

    delete(finished / PART / "checksums.json")
    truncate(finished / PART / "solute.trr")
    assert "epoch 2 walker 3 from frame 21 on" in mend(finished)


def test_running_a_part_again_tells_a_bad_file_from_a_bad_checksum(finished, reference, outcome):
    delete(finished / PART / "checksums.json")
    alter(finished / PART / "solute.trr")
    sums = finished / "epochs/0001/walker-001/part-001/checksums.json"
    sums.write_text(json.dumps(json.loads(sums.read_text()) | {"solute.trr": "0"}))
    assert mend(finished).count("got the same files") == 2
    assert outcome(finished) == outcome(reference.path)


def test_status_does_not_count_a_lost_epoch(cli, finished):
    delete(finished / "epochs/0002")
    assert "72 ps in 18 segments" in (printed := cli("status", finished).stdout)
    assert "Lost since that analysis: 24 ps" in printed
    mend(finished)
    assert Campaign.open(finished).status()["analysis"]["lost_ps"] == 24
    analysis = Campaign.open(finished).run().status()["analysis"]
    assert analysis["n_segments"] == len(Campaign.open(finished).segments()) == 18
    assert "lost_ps" not in analysis


def test_frames_outlive_a_checkpoint_that_cannot_be_made_again(finished, reference, outcome):
    as_if_from_a_gpu(finished)
    alter(finished / PART / "end.npz")
    assert "its frames are kept" in mend(finished)
    assert outcome(finished) == outcome(reference.path)


def test_a_damaged_copy_of_the_structure_does_not_end_the_campaign(finished):
    truncate(next(finished.glob("inputs/*/peptide.pdb")))
    mend(finished)
    assert Campaign.open(finished).run(ONE_MORE).status()["epochs_done"] == 5


SCALED = """
import numpy as np
from pydantic import BaseModel
from adaptive_fs import InputFile, Provider, hookimpl

class Scaled(BaseModel):
    factor: InputFile
    limit: float = float("inf")

    def featurize(self, trajectory):
        return ["x"], np.full((len(trajectory), 1), 2 * float(self.factor.read_text()))

@hookimpl
def afs_featurizers():
    yield Provider("scaled", Scaled)
"""


def test_edits_during_a_run_wait_for_the_next(write_config, finished, monkeypatch):
    config = write_config('[[features]]\nname = "scaled"\nfactor = "factor.txt"', SCALED)
    config.with_name("factor.txt").write_text("3")
    campaign = Campaign.create(config, finished)
    config.with_name("factor.txt").write_text("5")
    config.with_name("mine.py").write_text(SCALED.replace("2 *", "7 *"))
    assert set(np.ravel(campaign.run().features()[1])) == {6}

    monkeypatch.chdir(config.parent)
    assert set(np.ravel(campaign.run({"plugins": ["mine.py"]}).features()[1])) == {21}
    for copy in finished.glob("inputs/*/mine.py"):
        alter(copy)
    with pytest.raises(DamagedFile, match=r"mine\.py"):
        Campaign.open(finished).run()


def test_damaged_plans_are_rebuilt(finished, reference):
    truncate(finished / "epochs/0002/plan/plan.json")
    alter(finished / "epochs/0003/plan/state.json")
    alter(finished / "epochs/0005/plan/plan.json")
    truncate(finished / "last-run.json")
    truncate(finished / "campaign.json")
    mend(finished)
    campaign = Campaign.create(reference.path.with_name("campaign.toml"), finished).run()
    assert campaign.starts() == reference.starts()
    assert campaign.plans()[4] == reference.plans()[4]
    assert (campaign.plans()[1].inputs_through, campaign.plans()[1].summary) == (1, {})


def test_a_damaged_feature_cache_is_never_used(finished, reference):
    first, second, third = sorted(finished.glob("cache/*/*/*.npz"))[:3]
    alter(first), truncate(second), delete(third)
    np.testing.assert_array_equal(Campaign.open(finished).features()[1], reference.features()[1])


def test_resuming_inside_a_segment_keeps_its_parts(finished, reference, outcome):
    delete(finished / "epochs/0005")
    delete(finished / "epochs/0004/walker-001/part-002")
    kept = finished / "epochs/0004/walker-001/part-001/part.json"
    before = kept.read_bytes()  # holds a timing, so a second run would not match
    assert Campaign.open(finished).status()["next_epoch"] == {"epoch": 4, "walkers": 6, "done": 5}
    Campaign.open(finished).run()
    assert kept.read_bytes() == before
    assert outcome(finished) == outcome(reference.path)


def test_a_full_disk_stops_the_run_and_harms_nothing(cli, reference, tmp_path, outcome):
    out = reference.fork(tmp_path / "out", 3, same_seed=True).path

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    full = cli("run", "--out", out, check=False, preexec_fn=limit_file_size)
    assert full.returncode == 1
    assert "the disk is full" in full.stderr
    assert outcome(Campaign.open(out).run().path) == outcome(reference.path)


@pytest.mark.parametrize("explosions", [1, 2])
def test_a_blown_up_walker_gets_one_new_seed_and_is_then_dropped(
    reference, tmp_path, monkeypatch, explosions
):
    directory = CampaignDirectory(reference.fork(tmp_path / "out", 1, same_seed=True).path)
    streams = []

    def explode_at_first(prepared, platform, start, rng, **shape):
        streams.append(str(rng.bit_generator.state))
        if len(streams) <= explosions:
            start = start._replace(velocities=np.full_like(start.positions, 1e4) * start.positions)
        return run_part(prepared, platform, start, rng, **shape)

    monkeypatch.setattr(walker_module, "run_part", explode_at_first)
    platform = PlatformChoice(**directory.read_last_run()["platform"]["choice"])
    segment = SegmentId(2, 4)
    Walker.of(directory, read_plan(directory, 2), segment, platform).run()
    assert len(set(streams)) == len(streams)
    diagnostics = list(directory.segment(segment).glob("failure-*/diagnostic.json"))
    assert len(diagnostics) == explosions
    assert json.loads(diagnostics[0].read_text())["message"]
    assert read_segment(directory, segment).n_frames == (41 if explosions == 1 else 0)

    status = Campaign.open(directory.root).run({"sampling.epochs": 3}).status()
    assert status["epochs_done"] == 3
    assert status["cut_short"] == ([] if explosions == 1 else [[2, 4, 0]])


def test_a_campaign_whose_every_walker_fails_stops_and_says_why(write_config, tmp_path):
    campaign = Campaign.create(write_config('[dynamics]\ntemperature = "90000 K"'), tmp_path / "o")
    for failures in (12, 24):  # the second run tries again, on other random streams
        with pytest.raises(SimulationError, match=r"every walker of epoch 1 failed.*blew up"):
            campaign.run()
        assert campaign.status()["epochs_done"] == 0
        assert len(list(campaign.path.glob("epochs/0001/*/*/diagnostic.json"))) == failures


FAULTY = """
import numpy as np
from pydantic import BaseModel
from adaptive_fs import Provider, hookimpl

class Faulty(BaseModel):
    def {method}:
        {body}

@hookimpl
def afs_{role}s():
    yield Provider("faulty", Faulty)
"""


@pytest.mark.parametrize(
    ("role", "method", "body", "complaint"),
    [
        ("selector", "select(self, problem)", "raise KeyError('oops')", "KeyError: 'oops'"),
        ("selector", "select(self, problem)", "return ['no such']", "no such"),
        ("seeder", "choose(self, problem)", "return 'nonsense'", "seeder 'faulty'"),
        (
            "featurizer",
            "featurize(self, t)",
            "return ['x'], np.full((len(t), 1), np.nan if len(t) > 2 else 0)",
            "nan for 'x'",
        ),
    ],
)
def test_a_failing_plugin_is_named_and_committed_work_stands(
    write_config, finished, reference, outcome, role, method, body, complaint
):
    table = "[[features]]" if role == "featurizer" else f"[{role}]"
    plugin = FAULTY.format(role=role, method=method, body=body)
    config = write_config(f'{table}\nname = "faulty"', plugin)
    with pytest.raises(PluginError, match=complaint) as raised:
        Campaign.create(config, finished, ONE_MORE).run()
    assert "mine.py" in str(raised.value)
    assert outcome(finished)[0] == outcome(reference.path)[0]
    assert Campaign.open(finished).status()["epochs_done"] == 4
