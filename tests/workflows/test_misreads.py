"""Inputs that could be misread without a word, put to every command that takes them."""

import hashlib
import json
import logging
import re
from itertools import pairwise
from pathlib import Path

import mdtraj as md
import numpy as np
import pytest

from adaptive_fs import choose_features, suggest_starts
from adaptive_fs.errors import InputError
from adaptive_fs.io.xyz import xyz_frames
from adaptive_fs.molecules.boxes import lengths_of
from adaptive_fs.molecules.fit import BondCheck
from adaptive_fs.molecules.solute import solute_atoms
from adaptive_fs.molecules.topology import TopologyTable
from adaptive_fs.options import validate
from adaptive_fs.store.files import new_folder, write_json
from adaptive_fs.store.state import write_state
from adaptive_fs.workflows.energies.conformers import read_conformers
from adaptive_fs.workflows.importing import import_campaign
from adaptive_fs.workflows.select.command import SelectOptions, select_from_files
from adaptive_fs.workflows.suggest.command import suggest_for_folder

ALL = {"selector": {"name": "all"}, "execution": {"workers": 1}}


@pytest.fixture
def runs(tmp_path, jiggle):
    """Save runs by file name in a plain folder, with their topology."""
    folder = tmp_path / "runs"
    folder.mkdir()
    jiggle(0)[0].save(str(folder / "topology.pdb"))

    def save(named):
        for name, run in named.items():
            run.save(str(folder / name))
        return folder

    return save


def files_in(folder):
    return sorted(file for file in folder.glob("*.*") if file.is_file() and file.stem != "topology")


def select(folder, config=ALL, **options):
    options = {
        "top": folder / "topology.pdb",
        "lag": "1",
        "threads": 1,
        "n_timescales": 1,
    } | options
    return select_from_files(files_in(folder), validate(SelectOptions, options), config)


def suggest(folder, config=ALL, **options):
    return suggest_for_folder(folder, 1, config=config, **options)


def imported(folder, config=ALL, **options):
    out = folder.parent / "out"
    return import_campaign([folder], out, config=config, frame_interval="100 ps", **options)


def own_loop(folder, config=ALL, **options):
    return suggest_starts(
        files_in(folder), 1, top=folder / "topology.pdb", config=config, **options
    )


def chosen(folder, config=ALL, **options):
    return choose_features(folder, config, **options)


def conformers(folder):
    return read_conformers(files_in(folder), folder / "topology.pdb", "protein")


COMMANDS = [select, suggest, imported, own_loop, chosen]


@pytest.mark.parametrize("command", [*COMMANDS, conformers])
@pytest.mark.parametrize(
    ("fault", "cause"), [("order", "another order"), ("unit", "check the unit")]
)
def test_frames_that_do_not_fit_the_topology_are_refused(runs, jiggle, command, fault, cause):
    run = jiggle(1)
    run.xyz = run.xyz[:, np.r_[0:4, 5, 4, 6:31]] if fault == "order" else run.xyz / 10
    with pytest.raises(InputError, match=cause):
        command(runs({"a.dcd": run}))


@pytest.mark.parametrize("command", [select, conformers])
def test_a_torn_frame_is_named(runs, jiggle, command):
    run = jiggle(1)
    run.xyz[17, 8:12] += 0.4
    with pytest.raises(InputError, match=r"a\.xtc', frame 17: it has a frame with torn bonds"):
        command(runs({"a.xtc": run}))


@pytest.mark.parametrize("command", COMMANDS)
def test_two_frame_spacings_are_not_mixed(runs, jiggle, command):
    folder = runs({"a.xtc": jiggle(1), "b.nc": jiggle(2, 90)[::3]})
    with pytest.raises(InputError, match=r"100 ps in run \S+ but 300 ps in run"):
        command(folder)
    if command is not imported:
        assert command(folder, ignore_times=True)


def test_a_spacing_that_changes_within_a_file_is_refused(runs, jiggle):
    run = jiggle(1, 60)
    with pytest.raises(InputError, match="uneven times between frames from frame 29"):
        suggest(runs({"a.xtc": run[:30] + run[31::2]}))


def test_copies_and_identical_replicas_count_once(runs, jiggle, spy):
    a, b, c = jiggle(1), jiggle(2), jiggle(3)
    wrapped = b[:]
    wrapped.xyz = (b.xyz + 1) + np.random.default_rng(0).integers(
        -1, 2, b.xyz.shape
    ) @ b.unitcell_vectors
    twin = a[:12] + c[12:]
    folder = runs({"a.xtc": a, "a.trr": a[::10], "b.xtc": b, "b2.dcd": wrapped, "c.xtc": twin})
    notes = suggest(folder, spy.config).notes
    spy.assert_saw(a, b, twin[11:])
    assert len(notes) == 3
    assert "Run b2 repeats frames of b, so it is left out." in notes
    assert list(map(len, imported(folder).trajectories())) == [30, 30, 19]
    assert select(folder).n_frames == 79


def test_a_superposed_copy_and_a_concatenation_count_once(runs, jiggle, spy):
    a, b, c = jiggle(1), jiggle(2), jiggle(3)
    c.unitcell_lengths = np.full((30, 3), 1.5) + np.arange(30)[:, None] / 1000
    fitted = c[:]
    fitted.xyz = c.xyz[..., [2, 0, 1]]
    suggest(
        runs({"a.dcd": a, "all.dcd": a + b, "b.dcd": b, "c.dcd": c, "c2.dcd": fitted}), spy.config
    )
    spy.assert_saw(a, b, c)


def test_a_run_goes_on_in_its_numbered_parts(runs, jiggle, spy):
    run = jiggle(1, 50)
    suggest(runs({"md.xtc": run[:22], "md.part0002.xtc": run[20:]}), spy.config)
    spy.assert_saw(run)


def test_beads_that_are_named_like_atoms_fit_and_nucleotides_are_solute():
    topology = md.Topology()
    chain = topology.add_chain()
    for number in range(12):
        topology.add_atom("P", md.element.phosphorus, topology.add_residue("DA", chain, number))
    residue = topology.add_residue("LIG", topology.add_chain())
    beads = [topology.add_atom(f"C{n}", md.element.carbon, residue) for n in range(4)]
    for pair in pairwise(beads):
        topology.add_bond(*pair)
    atoms, xyz = TopologyTable.from_mdtraj(topology), np.outer(range(16), [0.45, 0, 0])
    assert len(solute_atoms(atoms, xyz, None)) == 16
    assert not BondCheck(atoms).torn(xyz[None]).any()
    assert BondCheck(atoms).torn(xyz[None, [*range(12), 12, 14, 13, 15]]).all()


def test_a_turned_cell_keeps_its_distances():
    text = '2\nLattice="0 10 0 0 0 10 10 0 0"\nC 0.5 1 1\nC 9.5 1 1\n'
    (frames,) = xyz_frames(text.splitlines())
    assert lengths_of(np.diff(frames.xyz[0], axis=0), frames.boxes[0]) == pytest.approx([0.1], 1e-4)


def test_copied_arrays_count_once(tmp_path):
    arrays = np.random.default_rng(0).normal(size=(6, 80, 5)).cumsum(axis=1)
    np.save(tmp_path / "a.npy", arrays)
    np.savez(tmp_path / "b.npz", *arrays.astype(np.float32))
    result = select(tmp_path, top=None)
    assert result.n_frames == 480
    assert "repeats frames of a.npy[0]" in result.notes[0]


def test_restarts_gaps_and_formats_make_the_right_segments(runs, jiggle):
    a, b, c, d = jiggle(1, 50), jiggle(2, 40), jiggle(3, 12), jiggle(4, 11)
    parts = {"a.part0001.xtc": a[:30], "a.part0002.xtc": a[20:]}
    parts |= {"b.part0001.xtc": b[:15], "b.part0003.xtc": b[25:]}
    found = imported(runs(parts | {"c.xtc": c, "c.dcd": d})).trajectories()
    expected = [a, b[:15], c, d, b[25:]]
    for ours, theirs in zip(found, expected, strict=True):
        distances = (md.compute_distances(run, [(1, 18), (0, 21)]) for run in (ours, theirs))
        np.testing.assert_allclose(*distances, atol=2e-3)


def test_text_files_are_runs_only_where_there_is_no_doubt(runs, jiggle, spy):
    a, b, c = jiggle(1, 9), jiggle(2, 8), jiggle(3, 7)
    folder = runs({"a.pdb": a, "b.gro": b})
    lines = (folder / "a.pdb").read_text().replace("ENDMDL", "END").splitlines(keepends=True)
    (folder / "a.pdb").write_text("".join(line for line in lines if not line.startswith("MODEL")))
    assert read_conformers([folder / "a.pdb"], atoms="protein").xyz.shape == (9, 22, 3)
    assert not suggest(folder, spy.config).notes
    spy.assert_saw(a, b)
    with md.formats.MDCRDTrajectoryFile(str(folder / "c.crd"), mode="w") as file:
        file.write(10 * c.xyz, 10 * c.unitcell_lengths)
    (note,) = suggest(folder, spy.config).notes
    spy.assert_saw(c)
    assert "'runs/a.pdb', 'runs/b.gro'" in note


def test_a_bound_metal_is_kept_where_the_topology_has_no_positions(jiggle, spy):
    run = jiggle(1).atom_slice(range(22))
    oxygens = run.topology.select("name O")
    ion = md.Topology()
    ion.add_atom("ZN", md.element.zinc, ion.add_residue("ZN", ion.add_chain()))
    run = run.stack(md.Trajectory(run.xyz[:, oxygens].mean(axis=1, keepdims=True), ion))
    features = [{"name": "distances", "atoms": [["name ZN", "index 1"]]}]
    (start,) = suggest_starts([run], 1, config=spy.config | {"features": features})
    assert "ZN" in start.analysis["features"][0]


def test_a_runs_folder_may_change_format_but_not_hold_velocities(layout, jiggle, spy):
    run, folder = jiggle(1), layout.root / "data" / "e1s1_gen"
    layout.add("e1s1_gen", run[:20], places=["data"])
    run[:20].save(str(folder / "output.9.dcd"))
    run[20:].save(str(folder / "output.10.dcd"))
    jiggle(2).save(str(folder / "velocities.dcd"))
    (note,) = suggest(layout.root, spy.config).notes
    spy.assert_saw(run)
    assert "velocities.dcd" in note


@pytest.mark.parametrize(
    ("side", "periodic", "is_kept"), [(2, None, 0), (2, True, 1), (3, None, 1), (3, False, 0)]
)
def test_a_dummy_box_is_dropped_and_a_real_one_kept(runs, jiggle, spy, side, periodic, is_kept):
    run = jiggle(1, 60)
    run.unitcell_vectors = np.tile(side * np.eye(3), (60, 1, 1))
    run.xyz[:, 22:] += side  # waters, which named featurizers can see
    config = spy.config | {"features": [{"name": "distances", "atoms": [["index 1", "index 22"]]}]}
    select(runs({"a.xtc": run}), config, periodic=periodic, resamples=0)
    assert (np.load(config["selector"]["file"])["arr_0"].mean() < 2) == is_kept


def test_every_command_takes_the_question_and_says_it(runs, jiggle, cli, caplog, tmp_path):
    folder = runs({f"{seed}.xtc": jiggle(seed) for seed in range(1, 6)})
    features = [{"name": "backbone-torsions"}]
    states = {"up": "sin(psi ALA2) > 0.05", "down": "sin(psi ALA2) < -0.05"}
    config, expected = ALL | {"features": features, "states": states}, "the states up, down"
    assert select(folder, config).question == chosen(folder, config).question == expected
    for command in (own_loop, imported):
        caplog.clear()
        with caplog.at_level(logging.INFO, "adaptive_fs"):
            command(folder, config)
        assert f"Question: {expected}" in caplog.text
    flags = [word for item in states.items() for word in ("--state", ": ".join(item))]
    done = cli("suggest", folder, "--count", 1, "--set", "selector.name=all", *flags)
    assert f"Question: {expected}" in done.stdout
    assert select(folder).question == suggest(folder).analysis["question"]


def test_the_first_versions_answers_are_remembered(layout, jiggle, spy):
    layout.add("e1s1_gen", jiggle(1))
    layout.add("e2s1_e1s1p0f3")
    start = {"name": "e2s1_e1s1p0f3", "parent": [1, 1], "piece": 0, "frame": 3}
    data = hashlib.sha256(json.dumps([["e1s1_gen", 30]]).encode()).hexdigest()[:24]
    answer = {"data": data, "question": "", "epoch": 2, "summary": {}, "numbers": {}}
    with new_folder(layout.root / ".adaptive-fs" / "answers" / "0001") as folder:
        write_json(
            folder / "answer.json", answer | {"starts": [start | {"reason": "", "notes": {}}]}
        )
        write_state(folder, {"decision": {"selector": {"name": "spy", "state": {"calls": 7}}}})
    assert "epoch 2 was already written" in suggest(layout.root, spy.config, write=True).held_back
    (layout.root / ".adaptive-fs" / "answers" / "0002" / "checksums.json").unlink()
    layout.add("e2s1_e1s1p0f3", jiggle(2))
    suggest(layout.root, spy.config)
    assert spy.calls() == 8


def test_plugins_import_only_public_names():
    sources = list((Path(__file__).parents[2] / "plugins").glob("*/*.py"))
    used = {
        m
        for file in sources
        for m in re.findall(r"(?:from|import) (adaptive_fs\.[\w.]+)", file.read_text())
    }
    assert sources
    assert used <= {"adaptive_fs.errors"}
