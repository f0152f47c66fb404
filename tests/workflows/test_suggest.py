import json
import os
import shutil
from pathlib import Path

import mdtraj as md
import numpy as np
import pytest

from adaptive_fs.errors import CampaignBusy, InputError
from adaptive_fs.workflows.suggest import input_folders as inputs
from adaptive_fs.workflows.suggest.adviser import work_folder
from adaptive_fs.workflows.suggest.command import suggest_for_folder as suggest


def timed(run):
    run.time = 100.0 * np.arange(len(run))
    return run


def test_three_epochs_driven_by_suggest_start_from_the_named_frames(driven, check_start):
    names = sorted(folder.name for folder in (driven / "input").iterdir())
    assert [name[:4] for name in names] == ["e1s1", "e1s2", "e2s1", "e2s2", "e3s1", "e3s2"]
    assert sorted(folder.name for folder in (driven / "data").iterdir()) == names
    boxes = [check_start(driven / "input" / name) for name in names[2:]]
    assert any(box[0, 0] != 21 for box in boxes), "the barostat must have moved the box"


def test_pieces_are_joined_after_the_parents_frame(layout, jiggle, spy, check_start):
    a, b, c, d = jiggle(1, 40), jiggle(2, 25), jiggle(3, 12), jiggle(4, 9)
    layout.add("e1s1_gen", a[:15], a[15:])
    layout.add("e1s2_gen", b[:10], b[9:], places=["data"])  # a restart that repeats a frame
    layout.add("e2s1_e1s1p1f4", c)
    layout.add("e2s2_e1s2p1f3", timed(b[12] + d))  # an engine that saves its start
    layout.add("e2s3_e1s7p0f1", jiggle(5))
    layout.add("e3s1_e2s1p0f2")
    found = suggest(layout.root, 40, config=spy.config, write=True)
    spy.assert_saw(a, b, a[19] + c, b[12] + d, jiggle(5))
    assert found.pending == ["e3s1_e2s1p0f2"]
    assert found.notes == ["Run e2s3_e1s7p0f1: its parent's frame is missing, so it stands alone."]
    assert [start.name.partition("_")[0] for start in found.starts] == [
        f"e4s{walker}" for walker in range(1, 41)
    ]
    assert {start.piece for start in found.starts} == {0, 1}
    for start in found.starts:
        check_start(layout.root / "input" / start.name)
        settings = (layout.root / "input" / start.name / "input").read_text()
        assert settings == f"settings of {start.parent}"


def test_calls_repeat_read_only_what_is_new_and_write_once(layout, jiggle, spy):
    for walker in (1, 2, 3):
        layout.add(f"e1s{walker}_gen", jiggle(walker))
    before = layout.contents()

    def call(count=4, **options):
        return suggest(layout.root, count, config=spy.config, **options)

    listed = call()
    assert (len(listed.read), listed.written, layout.contents()) == (3, False, before)
    written = call(write=True)
    assert (written.starts, written.written, written.read) == (listed.starts, True, [])
    after = layout.contents()
    assert before.items() < after.items()
    assert call(5, write=True).held_back == "epoch 2 was already written from these data"
    again = call(write=True, max_pending=99)
    assert (again.starts, again.written, layout.contents()) == (listed.starts, False, after)
    assert spy.calls() == 1, "the same data must not advance the selector's state"

    layout.add(listed.starts[0].name, jiggle(9))
    waiting = call(write=True)
    assert waiting.read == [f"filtered/{listed.starts[0].name}/output.9.xtc"]
    assert (waiting.epoch, len(waiting.pending), waiting.written) == (3, 3, False)
    assert spy.calls() == 2
    assert "sampling.epochs" in call(write=True, overrides={"sampling.epochs": 2}).held_back
    assert call(write=True, max_pending=3).written


def test_old_runs_are_not_opened_again(layout, jiggle, spy):
    old, new = jiggle(1), jiggle(2)
    layout.add("e1s1_gen", old)
    suggest(layout.root, 2, config=spy.config)
    for file in layout.root.glob("*/*/*.xtc"):
        status = file.stat()
        file.write_bytes(bytes(status.st_size))
        os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    layout.add("e2s1_e1s1p0f7", new)
    assert not suggest(layout.root, 2, config=spy.config).notes
    spy.assert_saw(old, old[7] + new)


def test_damaged_and_growing_runs_are_used_as_far_as_they_are_sound(layout, jiggle, spy):
    runs = [jiggle(seed, 20) for seed in range(5)]
    runs[2].xyz[7:] = 2e5
    for walker, run in enumerate(runs, 1):
        layout.add(
            f"e1s{walker}_gen", *([run[:10], run[10:]] if walker == 2 else [run]), places=["data"]
        )
    files = sorted(layout.root.glob("data/*/output.9.xtc"))
    complete = files[0].read_bytes()
    for file in files[:2]:
        file.write_bytes(file.read_bytes()[:-50])
    files[3].write_bytes(b"not a trajectory" * 100)
    files[4].write_bytes(b"")
    found = suggest(layout.root, 30, config=spy.config, write=True)
    spy.assert_saw(runs[0][:19], runs[1][:9], runs[2][:7])
    assert found.written
    assert [note.partition(":")[0] for note in found.notes] == [f"Run e1s{n}_gen" for n in "12345"]

    files[0].write_bytes(complete)
    suggest(layout.root, 30, config=spy.config)
    spy.assert_saw(runs[0], runs[1][:9], runs[2][:7])


def test_a_garbled_frame_ends_its_run(layout, jiggle, spy):
    run = jiggle(1)
    run.xyz[11, 8] += 0.7
    layout.add("e1s1_gen", run)
    assert "torn bonds" in suggest(layout.root, 1, config=spy.config).notes[0]
    spy.assert_saw(run[:11])


def test_corrupt_files_do_not_spoil_a_sound_one(layout, jiggle, spy):
    rng = np.random.default_rng(0)
    for walker in range(1, 6):
        layout.add(f"e1s{walker}_gen", jiggle(walker), places=["data"])
    for file in sorted(layout.root.glob("data/*/*"))[:4]:
        content = bytearray(file.read_bytes())
        content[84:200] = rng.bytes(116)  # the first frame, after its header and bounds
        file.write_bytes(content)
    assert len(suggest(layout.root, 1, config=spy.config).notes) == 4
    spy.assert_saw(jiggle(5))


def test_a_child_inherits_inputs_and_no_outputs(layout, jiggle, spy):
    layout.add("e1s1_gen", jiggle(1))
    parent = layout.root / "input" / "e1s1_gen"
    for name in ("restart.chk", "output.xtc", "log.txt", "queue.done", "extra.prm", "notes.log"):
        (parent / name).write_text(name)
    (layout.root / "generators" / "gen" / "notes.log").write_text("an input after all")
    (layout.root / "big.prm").write_text("shared")
    (parent / "linked.prm").symlink_to("../../big.prm")
    (parent / "input.coor").unlink()
    (parent / "input.coor").symlink_to(layout.root / "generators" / "gen" / "input.coor")
    before = layout.contents()
    (start,) = suggest(layout.root, 1, config=spy.config, write=True).starts
    child = layout.root / "input" / start.name
    expected = "extra.prm input input.coor input.xsc linked.prm notes.log structure.pdb"
    assert " ".join(sorted(file.name for file in child.iterdir())) == expected
    assert (child / "linked.prm").read_text() == "shared"
    assert before.items() < layout.contents().items()


def test_an_epoch_is_written_whole_or_not_at_all(layout, jiggle, spy, monkeypatch):
    layout.add("e1s1_gen", jiggle(1))
    before, write_start = layout.contents(), inputs._write_start

    def fill_the_disk(folder, start):
        if folder.name.startswith("e2s3"):
            raise OSError("no space")
        write_start(folder, start)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="no space"):
        patch.setattr(inputs, "_write_start", fill_the_disk)
        suggest(layout.root, 4, config=spy.config, write=True)
    assert layout.contents() == before

    rename = Path.rename

    def die_while_moving(source, target):
        if source.name.startswith("e2s3"):
            raise KeyboardInterrupt
        return rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", die_while_moving)
        suggest(layout.root, 4, config=spy.config, write=True)
    found = suggest(layout.root, 4, config=spy.config, write=True)
    names = sorted(folder.name for folder in (layout.root / "input").iterdir())
    assert names == ["e1s1_gen", *(start.name for start in found.starts)]


def test_the_first_epoch_comes_from_the_generators_once(layout):
    shutil.copytree(layout.root / "generators" / "gen", layout.root / "generators" / "other")
    first, again = (suggest(layout.root, 3, write=True) for _ in range(2))
    assert [start.name for start in first.starts] == ["e1s1_gen", "e1s2_other", "e1s3_gen"]
    assert (first.written, again.written, again.starts) == (True, False, first.starts)
    assert len(list(layout.root.glob("input/*/input.coor"))) == 3


def test_starts_avoid_a_damaged_unfiltered_file(layout, jiggle, spy, check_start):
    layout.add("e1s1_gen", jiggle(1))
    layout.add("e1s2_gen", jiggle(2))
    file = layout.root / "data" / "e1s1_gen" / "output.9.xtc"
    file.write_bytes(file.read_bytes()[:500])
    found = suggest(layout.root, 12, config=spy.config, write=True)
    assert {start.parent for start in found.starts} == {"e1s2_gen"}
    assert "e1s1_gen" in found.notes[0]
    for start in found.starts:
        check_start(layout.root / "input" / start.name)
    assert suggest(layout.root, 12, config=spy.config).starts == found.starts


def test_starts_need_their_solvent(layout, jiggle, spy):
    layout.add("e1s1_gen", jiggle(1), places=["filtered"])
    assert len(suggest(layout.root, 3, config=spy.config).starts) == 3
    with pytest.raises(InputError, match="needs its solvent"):
        suggest(layout.root, 3, config=spy.config, write=True)
    layout.add("e1s2_gen", jiggle(2))
    found = suggest(layout.root, 12, config=spy.config)
    assert {start.parent for start in found.starts} == {"e1s2_gen"}

    file = str(layout.root / "data" / "e1s2_gen" / "output.9.xtc")
    for wrong, message in [
        (jiggle(3), "is not that of"),
        (jiggle(2).atom_slice(range(22)), "31 atoms"),
    ]:
        wrong.save(file)
        with pytest.raises(InputError, match=message):
            suggest(layout.root, 12, config=spy.config, write=True)
    assert len(list((layout.root / "input").iterdir())) == 2


@pytest.mark.parametrize("suffix", ["dcd", "trr", "nc"])
def test_a_plain_folder_gives_clean_json(tmp_path, cli, jiggle, suffix):
    folder = tmp_path / "runs"
    (folder / "more").mkdir(parents=True)
    jiggle(0)[0].save(str(folder / "system.pdb"))
    for seed, name in enumerate(["a", "more/b", "c.part0001", "c.part0002"]):
        jiggle(seed, 20).save(str(folder / f"{name}.{suffix}"))
    cut = folder / f"a.{suffix}"
    if suffix != "nc":
        cut.write_bytes(cut.read_bytes()[:-40])
    folder = folder.rename(tmp_path / "Läufe")
    found = json.loads(cli("suggest", folder, "--count", 3, "--json").stdout)
    analysis = found["analysis"]
    assert (analysis["n_segments"], analysis["n_frames"]) == (3, 80 - len(found["notes"]))
    assert len(found["notes"]) == (suffix != "nc")
    assert "timescales" not in analysis, "stored frame times are not to be trusted"
    for start in found["starts"]:
        assert (folder / start["file"]).is_file()
        assert start["name"].endswith(f"p{start['piece']}f{start['frame']}")


def test_a_plain_folder_keeps_lineage_through_names(tmp_path, jiggle, spy):
    folder = tmp_path / "runs"
    folder.mkdir()
    runs = {"b": jiggle(1), "c": jiggle(2)}
    jiggle(0)[0].save(str(folder / "top.pdb"))
    for name, run in runs.items():
        run.save(str(folder / f"{name}.xtc"))
    (start,) = suggest(folder, 1, config=spy.config).starts
    jiggle(3).save(str(folder / f"{start.name}.xtc"))
    jiggle(4).save(str(folder / "a.xtc"))
    assert suggest(folder, 1, config=spy.config).epoch == 3
    spy.assert_saw(*runs.values(), runs[start.parent][start.frame] + jiggle(3), jiggle(4))


def test_paid_energies_are_kept_between_calls(layout, jiggle, tmp_path):
    (tmp_path / "mine.py").write_text(
        """
import hashlib
from pydantic import BaseModel
from adaptive_fs import Provider, hookimpl

class Logged(BaseModel):
    file: str

    def energies(self, atomic_numbers, xyz):
        assert len(atomic_numbers) == 22
        with open(self.file, "a") as file:
            file.writelines(hashlib.md5(one.tobytes()).hexdigest() + "\\n" for one in xyz)
        return ((xyz[:, 1] - xyz[:, 18]) ** 2).sum(axis=1)

@hookimpl
def afs_energy_references():
    yield Provider("logged", Logged)
"""
    )
    config = {
        "plugins": [str(tmp_path / "mine.py")],
        "selector": {"name": "all"},
        "energy": {"reference": {"name": "logged", "file": str(tmp_path / "paid")}},
        "execution": {"workers": 1},
    }
    layout.add("e1s1_gen", jiggle(1, 8))
    first = suggest(layout.root, 4, config=config).analysis["energies"]
    layout.add("e1s2_gen", jiggle(2, 8))
    second = suggest(layout.root, 8, config=config).analysis["energies"]
    paid = (tmp_path / "paid").read_text().split()
    assert 0 < first["paid"] < second["paid"] == len(paid) == len(set(paid))


def test_bad_requests_are_refused_in_one_line(layout, jiggle, tmp_path):
    layout.add("e1s1_gen", jiggle(1))
    plain = shutil.copytree(layout.root / "data" / "e1s1_gen", tmp_path / "plain")
    md.load(layout.root / "filtered" / "filtered.pdb").save(str(tmp_path / "dry.pdb"))
    (tmp_path / "empty").mkdir()
    for folder, count, options, message in [
        (layout.root, 0, {}, "ask for 1 to"),
        (tmp_path / "absent", 1, {}, "is not a folder"),
        (tmp_path / "empty", 1, {}, "holds no trajectory"),
        (plain, 1, {}, "--top"),
        (plain, 1, {"write": True}, "needs HTMD's layout"),
        (layout.root, 1, {"overrides": {"model.lag": "1 ns"}}, "set sampling.frame_interval"),
        (layout.root, 1, {"overrides": {"selector.name": "laplacain"}}, "did you mean"),
    ]:
        with pytest.raises(InputError, match=message):
            suggest(folder, count, **options)
    with pytest.raises(ValueError, match="has 31 atoms where the topology gives 22"):
        suggest(plain, 1, top=tmp_path / "dry.pdb")
    with work_folder(layout.root / ".adaptive-fs"), pytest.raises(CampaignBusy):
        suggest(layout.root, 1)
    assert not any(file.name.startswith("e2") for file in (layout.root / "input").iterdir())
