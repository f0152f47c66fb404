"""What a user gets without asking must lose nothing and mislead nobody."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import openmm
import pytest
from openmm import app

from adaptive_fs import Campaign
from adaptive_fs.driver import equilibration
from adaptive_fs.driver.repair import repair
from adaptive_fs.driver.walker import Walker, load_system
from adaptive_fs.engine.includes import included_files
from adaptive_fs.engine.objects import system_table
from adaptive_fs.engine.platforms import PlatformChoice
from adaptive_fs.engine.settings import SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.report.folder import ExportFolder
from adaptive_fs.store.directory import CampaignDirectory
from adaptive_fs.store.plans import Schedule
from adaptive_fs.values import Frame, SegmentId, Start

REFERENCE = PlatformChoice("Reference", {}, 1, 1, 0.0)


@pytest.fixture
def bare(write_config):
    """A config with no random seed and no frame interval."""
    config = write_config()
    unset = re.sub(r"(random_seed|\w+_interval|length|epochs) = .*\n", "", config.read_text())
    config.write_text(unset.replace("workers = 2", "workers = 1"))
    return config


def seed_of(campaign):
    return CampaignDirectory(campaign.path).read_last_run()["settings"]["random_seed"]


def test_each_campaign_draws_a_seed_and_keeps_it(cli, bare, tmp_path):
    first, second = (Campaign.create(bare, tmp_path / name) for name in "ab")
    seed = seed_of(first)
    assert seed != seed_of(second)
    assert seed_of(Campaign.create(bare, first.path)) == seed
    fork = first.fork(tmp_path / "fork")
    assert seed_of(fork) == seed_of(Campaign.create(bare, fork.path)) != seed
    cli("init", "peptide.pdb", "--out", "new.toml", cwd=tmp_path)
    assert "random_seed" not in (tmp_path / "new.toml").read_text()


def test_a_trial_does_not_fix_the_frame_interval(bare, tmp_path, caplog):
    trial = {"sampling.epochs": 1, "sampling.length": "1 ps"}
    assert Campaign.create(bare, tmp_path / "out", trial).run().frame_interval == 0.1
    full = Campaign.create(bare, tmp_path / "out", {"sampling.epochs": 1}).run()
    assert full.frame_interval == pytest.approx(0.2)
    assert [len(trajectory) for trajectory in full.trajectories()] == [101] * 6
    assert len(list(full.path.glob("set-aside/epochs.1/0001/*/*/solute.trr"))) == 6

    # Segments that are of use at the new length stay, and so does their interval.
    longer = Campaign.create(bare, full.path, {"sampling.length": "100 ps"})
    assert (longer.frame_interval, len(longer.segments())) == (full.frame_interval, 6)
    assert "5 times the disk" in caplog.text
    far_longer = Campaign.create(bare, full.path, {"sampling.length": "10 ns"})
    assert (far_longer.frame_interval, len(far_longer.segments())) == (full.frame_interval, 6)


def test_nor_does_a_fork_of_a_trial(bare, tmp_path):
    trial = Campaign.create(
        bare, tmp_path / "out", {"sampling.epochs": 1, "sampling.length": "1 ps"}
    )
    fork = trial.run().fork(tmp_path / "fork").run({"sampling.length": "20 ps"})
    assert fork.frame_interval == pytest.approx(0.2)


def test_what_was_built_is_equilibrated_on_a_worker_and_resumably(bare, tmp_path, monkeypatch):
    file = bare.with_name("peptide.pdb")
    atoms = file.read_text().splitlines(True)[:22]
    file.write_text("".join(line for line in atoms if line[76:78] != " H"))
    short = {"epochs": 1, "walkers": 2, "length": "1 ps", "checkpoint_interval": "4 ps"}
    campaign = Campaign.create(bare, tmp_path / "out", {"sampling": short})
    directory = CampaignDirectory(campaign.path)
    prepared = load_system(directory)[0]
    assert prepared.equilibration == 10 and not directory.equilibration.exists()

    monkeypatch.setattr(equilibration, "equilibrate", None)  # the driver's own, not a worker's
    start = campaign.run().trajectories()[0].xyz[0]
    parts = sorted(directory.equilibration.glob("*/part-*"))
    moved = np.linalg.norm(start - prepared.structures[0].positions, axis=1)
    assert len(parts) == 3
    assert 0.01 < moved[prepared.atoms.atom_number > 1].max() < 0.2

    fork = campaign.fork(tmp_path / "fork", 0, same_seed=True)
    first, _, last = (fork.path / part.relative_to(campaign.path) for part in parts)
    stamp = first.stat().st_mtime_ns
    (last / "end.npz").write_bytes(b"")
    assert "equilibration" in repair(CampaignDirectory(fork.path))[0]
    np.testing.assert_array_equal(fork.run().trajectories()[0].xyz[0], start)
    assert first.stat().st_mtime_ns == stamp


def test_an_explosion_while_equilibrating_names_its_mend(reference, tmp_path):
    prepared = load_system(CampaignDirectory(reference.path))[0]
    assert prepared.equilibration == 0
    doomed = replace(prepared, equilibration=5, timestep=0.05)
    with pytest.raises(InputError, match=r"structure 1 blew up.*shorter dynamics\.timestep"):
        equilibration.Equilibration(CampaignDirectory(tmp_path), doomed, 0).run(REFERENCE, 0, 100)


def test_an_included_file_is_saved_and_an_edit_is_refused(bare, tmp_path):
    shipped = Path(app.__file__).parent / "data" / "amber99sbildn.xml"
    (tmp_path / "ff").mkdir()
    inner = Path(shutil.copy(shipped, tmp_path / "inner.xml"))
    (tmp_path / "ff/outer.xml").write_text(
        '<ForceField><Include file="../inner.xml"/></ForceField>'
    )
    mine = {"system.forcefield": ["ff/outer.xml"]}
    out = Campaign.create(bare, tmp_path / "out", mine).path
    Campaign.create(bare, out, mine)
    inner.write_text(inner.read_text().replace('charge="0.5973"', 'charge="0.6"'))
    with pytest.raises(InputError, match=r"inner\.xml', which 'outer\.xml' includes, has been"):
        Campaign.create(bare, out, mine)

    inner.unlink()
    Campaign.create(bare, out, mine)
    saved = (out / "system/system.xml").read_bytes()
    (out / "system/system.xml").unlink()
    repair(CampaignDirectory(out))
    assert (out / "system/system.xml").read_bytes() == saved


def test_includes_are_followed_in_every_format(tmp_path):
    files = {
        "a.top": '; #include "no.itp"\r\n #include "sub/b c.itp" ; why\r\n#include <gone.itp>\r\n',
        "sub/b c.itp": '#include "d.itp"\n',
        "sub/d.itp": '#include "../sub/b c.itp"\n',
        "no.itp": "",
        "toppar.str": "sub/e.prm\n",
        "sub/e.prm": "BONDS\n",
    }
    (tmp_path / "sub").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    top, listing = tmp_path / "a.top", tmp_path / "toppar.str"
    found = included_files(SystemSettings(structure=top, topology=top, parameters=listing))
    assert {include.file.name for include in found} == {"b c.itp", "d.itp", "e.prm"}


def test_a_report_removes_and_replaces_only_its_own_files(tmp_path):
    def export(*names):
        folder = ExportFolder(tmp_path)
        folder.remove("state-*.pdb")
        for name in names:
            with folder.new(name) as file:
                file.write_text(f"one of {len(names)}")

    (tmp_path / "state-mine.pdb").write_text("mine")
    export("state-0.pdb", "state-1.pdb", "state-2.pdb", "states.csv")
    (tmp_path / "state-0.pdb").write_text("edited")
    (tmp_path / "state-1.pdb").write_text("edited too")
    export("state-0.pdb", "states.csv")
    assert {file.name: file.read_text() for file in tmp_path.glob("[!.]*")} == {
        "state-mine.pdb": "mine",
        "state-0.kept-1.pdb": "edited",
        "state-1.pdb": "edited too",
        "state-0.pdb": "one of 2",
        "states.csv": "one of 2",
    }


def test_a_start_without_solvent_keeps_the_image_that_was_integrated(tmp_path):
    """A tether that is not periodic holds one bead over half a box from the others."""
    topology, system = app.Topology(), openmm.System()
    for name, count in (("ALA", 4), ("LIG", 1)):
        residue = topology.addResidue(name, topology.addChain())
        beads = [topology.addAtom(f"C{i}", app.element.carbon, residue) for i in range(count)]
        for pair in pairwise(beads):
            topology.addBond(*pair)
    for mass in (0, 0, 0, 0, 12):
        system.addParticle(mass)
    tether, boxed = (
        openmm.CustomExternalForce("5000*((x-3)^2+y^2+z^2)"),
        openmm.CustomBondForce("0"),
    )
    tether.addParticle(4)
    boxed.setUsesPeriodicBoundaryConditions(True)
    system.addForce(tether), system.addForce(boxed)
    xyz = [[0, 0, 0], [0.15, 0, 0], [0.2, 0.15, 0], [0.2, 0.2, 0.15], [3, 0, 0]]
    table = system_table(tmp_path, topology, system, xyz, box=np.eye(3) * 4)
    config = {"system": table, "features": [{"name": "heavy-atom-distances"}]}
    directory = CampaignDirectory(Campaign.create(config, tmp_path / "out").path)

    def run(epoch, origin):
        orders = SegmentId(epoch, 1), Start(origin, "test"), Schedule(10, 6, 3, 1), 0, REFERENCE
        return Walker(directory, *orders).run()

    child = run(2, Frame(run(1, 0).id, 5))
    assert child.closed is None
    with np.load(child.parts[-1].files.file("end.npz")) as end:
        assert end["positions"][4] == pytest.approx([3, 0, 0], abs=0.1)


SCRIPT = """
import sys, numpy, openmm, adaptive_fs
from openmm import app

def spring(state):
    return 0.0, numpy.zeros((22, 3))

system = app.ForceField("amber99sbildn.xml").createSystem(app.PDBFile("peptide.pdb").topology)
system.addForce(openmm.PythonForce(spring))
open("system.xml", "w").write(openmm.XmlSerializer.serialize(system))
"""


@pytest.mark.skipif(not hasattr(openmm, "PythonForce"), reason="this OpenMM has no PythonForce")
def test_a_python_force_that_workers_cannot_import_is_refused(bare, tmp_path, monkeypatch):
    config = {"system": {"structure": "peptide.pdb", "system_xml": "system.xml"}}
    monkeypatch.chdir(tmp_path)
    Path("my_springs.py").write_text(SCRIPT)
    for how, complaint in (("my_springs.py", "__main__"), ("-cimport my_springs", "No module")):
        subprocess.run([sys.executable, how], check=True)
        with pytest.raises(InputError, match=f"PythonForce.*{complaint}.*in a module"):
            Campaign.create(config, "out")
    monkeypatch.syspath_prepend(tmp_path)
    assert Campaign.create(config, "out").status()["epochs_done"] == 0
