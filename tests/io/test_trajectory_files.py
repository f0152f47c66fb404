"""The one reader, on files that mdtraj and OpenMM write."""

import gzip
from importlib.resources import files

import mdtraj as md
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openmm import app

from adaptive_fs.io import trajectories
from adaptive_fs.io.frames import Frames, QuickTrajectory, Unsound
from adaptive_fs.io.trajectories import Reader

PEPTIDE = str(files("adaptive_fs") / "demo" / "alanine-dipeptide.pdb")
OCTAHEDRON = (109.4712,) * 3
SUFFIXES = ["xtc", "trr", "dcd", "nc", "pdb", "gro", "mdcrd"]


@pytest.fixture(scope="module")
def run():
    peptide, rng = md.load(PEPTIDE), np.random.default_rng(0)
    xyz = peptide.xyz + rng.normal(0, 0.01, (12, 22, 3))
    return md.Trajectory(xyz, peptide.top, 5.0 * np.arange(12), [[3] * 3] * 12, [OCTAHEDRON] * 12)


@pytest.fixture(scope="module")
def folder(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for suffix in [*SUFFIXES[:-1], "xyz", "lammpstrj"]:
        run.save(str(folder / f"run.{suffix}"))
    with md.formats.MDCRDTrajectoryFile(str(folder / "run.mdcrd"), mode="w") as file:
        file.write(10 * run.xyz, 10 * run.unitcell_lengths)
    return folder


def read(file, **options):
    return Frames.joined(list(Reader(22, OCTAHEDRON, **options).chunks(file)))


def read_to_fault(file):
    chunks = []
    with pytest.raises(Unsound) as fault:
        chunks.extend(Reader(22, OCTAHEDRON).chunks(file))
    return sum(len(chunk.xyz) for chunk in chunks), str(fault.value)


@pytest.mark.parametrize("suffix", [*SUFFIXES, "xyz", "lammpstrj"])
@pytest.mark.parametrize("stride", [1, 5])
def test_every_format_gives_the_frames_boxes_and_times(folder, run, suffix, stride, monkeypatch):
    monkeypatch.setattr(trajectories, "_MOST_VALUES_IN_CHUNK", 100)
    file = folder / f"run.{suffix}"
    xyz, boxes, times = read(file, stride=stride)
    np.testing.assert_allclose(xyz, run.xyz[::stride], atol=6e-4)
    if suffix != "xyz":
        np.testing.assert_allclose(boxes, run.unitcell_vectors[::stride], atol=1e-3)
    is_timed = suffix in ("xtc", "trr", "nc", "gro")
    np.testing.assert_allclose(times, run.time[::stride] if is_timed else np.nan)
    reader = Reader(22, OCTAHEDRON, stride)
    np.testing.assert_array_equal(reader.frame(file, 2).positions, xyz[2])
    assert sum(len(chunk.xyz) for chunk in reader.chunks(file, 2)) == 2


@given(
    suffix=st.sampled_from(["xtc", "trr", "dcd", "pdb", "gro", "mdcrd"]), share=st.floats(0.2, 0.9)
)
def test_a_cut_file_gives_only_whole_frames(folder, run, suffix, share):
    content = (folder / f"run.{suffix}").read_bytes()
    (cut := folder / f"cut.{suffix}").write_bytes(content[: int(share * len(content))])
    chunks = []
    try:
        chunks.extend(Reader(22, OCTAHEDRON).chunks(cut))
    except Unsound:
        assert chunks
    xyz, boxes, _ = Frames.joined(chunks)
    assert abs(len(xyz) + 0.5 - 12 * share) < 1.2
    np.testing.assert_allclose(xyz, run.xyz[: len(xyz)], atol=6e-4)
    np.testing.assert_allclose(boxes, run.unitcell_vectors[: len(xyz)], atol=1e-3)


def test_a_dcd_has_the_times_of_its_header(run, tmp_path):
    with (tmp_path / "run.dcd").open("wb") as file:
        dcd = app.DCDFile(file, app.PDBFile(PEPTIDE).topology, 0.004, firstStep=1000, interval=500)
        for xyz in run.xyz[:3]:
            dcd.writeModel(xyz)
    assert read(tmp_path / "run.dcd").times == pytest.approx([4, 6, 8])


def test_pdb_frames_may_end_in_end_and_be_saved_anyhow(folder, run, tmp_path):
    lines = (folder / "run.pdb").read_text().splitlines()
    lines = [line.replace("ENDMDL", "END") for line in lines if not line.startswith("MODEL")]
    first = next(k for k, line in enumerate(lines) if line.startswith(("ATOM", "HETATM")))
    atom = lines[first]
    lines[first : first + 1] = (
        f"{atom[:16]}A{atom[17:]}",
        f"{atom[:16]}B{atom[17:30]}{' 999.000' * 3}",
    )
    file = tmp_path / "Läufe.PDB.gz"
    file.write_bytes(gzip.compress(("\ufeff" + "\r\n".join(lines) + "\r\n\r\n").encode()))
    np.testing.assert_allclose(read(file).xyz, run.xyz, atol=1e-4)


def test_an_mdcrd_box_needs_angles(folder):
    with pytest.raises(Unsound, match="angles"):
        next(Reader(22).chunks(folder / "run.mdcrd"))
    with pytest.raises(Unsound, match="23 atoms"):
        next(Reader(23, OCTAHEDRON).chunks(folder / "run.mdcrd"))


@pytest.mark.parametrize("suffix", ["xtc", "dcd"])
def test_reading_stops_where_a_run_blew_up(run, tmp_path, suffix):
    broken = run[:]
    broken.xyz[7, 3] = np.nan if suffix == "dcd" else 2e5
    broken.save(str(tmp_path / f"run.{suffix}"))
    assert read_to_fault(tmp_path / f"run.{suffix}") == (7, "blew up")


@given(st.tuples(*[st.floats(1, 20)] * 3), st.tuples(*[st.floats(65, 115)] * 3))
def test_cells_agree_with_mdtraj(lengths, angles):
    theirs = md.Trajectory(np.zeros((1, 1, 3)), None, None, [lengths], [angles])
    ours = QuickTrajectory(theirs.xyz, None)
    ours.unitcell_vectors = theirs.unitcell_vectors
    np.testing.assert_allclose(ours.unitcell_angles, [angles], atol=1e-3)
    np.testing.assert_allclose(ours[0].unitcell_vectors, theirs.unitcell_vectors, atol=1e-4)
