"""A small bead protein, through OpenMM: it unfolds unasked, and lets go of its ligand."""

import mdtraj as md
import numpy as np
import openmm
import pytest
from openmm import app
from scipy.integrate import quad

from adaptive_fs import Campaign
from adaptive_fs.kinetics.images import touches_image

KT, N_BEADS = 2.494339, 14
TURNS = np.radians(100) * np.arange(N_BEADS)
HELIX = np.column_stack([0.23 * np.cos(TURNS), 0.23 * np.sin(TURNS), 0.15 * np.arange(N_BEADS)])
DODECAHEDRON = np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5**0.5]])
SITE, DEPTH, WIDTH = np.array([0.75, 0, 1.0]), 14, 0.15


def write(folder, system, xyz, box, sampling):
    topology = app.Topology()
    chain = topology.addChain()
    for _ in range(N_BEADS):
        topology.addAtom("CA", app.element.carbon, topology.addResidue("ALA", chain))
    if len(xyz) > N_BEADS:
        residue = topology.addResidue("LIG", topology.addChain())
        for name in ("C1", "C2", "C3"):
            topology.addAtom(name, app.element.carbon, residue)
    topology.setPeriodicBoxVectors(box)
    system.setDefaultPeriodicBoxVectors(*box)
    with (folder / "beads.pdb").open("w") as file:
        app.PDBFile.writeHeader(topology, file)
        app.PDBFile.writeModel(topology, 10 * xyz, file)
        file.writelines(f"CONECT{i:5}{i + 1:5}\n" for i in range(1, N_BEADS))
    integrator = openmm.LangevinMiddleIntegrator(300, 2, 0.04)
    for name, item in (("system", system), ("integrator", integrator)):
        (folder / f"{name}.xml").write_text(openmm.XmlSerializer.serialize(item))
    files = {key: str(folder / f"{key[:-4]}.xml") for key in ("system_xml", "integrator_xml")}
    return {
        "random_seed": 0,
        "system": {"structure": str(folder / "beads.pdb"), **files},
        "sampling": sampling,
        "execution": {"platform": "Reference", "workers": 2},
    }


def test_a_ligand_is_weighed_and_timed_unasked(tmp_path):
    """The ligand's centre feels one Gaussian well, so K is a radial integral."""
    system, bonds = openmm.System(), openmm.HarmonicBondForce()
    for mass in [0] * N_BEADS + [40] * 3:
        system.addParticle(mass)
    for first, second in ((0, 1), (1, 2), (0, 2)):
        bonds.addBond(N_BEADS + first, N_BEADS + second, 0.2, 1500)
    x, y, z = SITE
    well = openmm.CustomCentroidBondForce(
        1, f"-{DEPTH * KT}*exp(-pointdistance(x1,y1,z1,{x},{y},{z})^2/{2 * WIDTH**2})"
    )
    well.addBond([well.addGroup(range(N_BEADS, N_BEADS + 3))])
    well.setUsesPeriodicBoundaryConditions(True)
    system.addForce(bonds)
    system.addForce(well)
    ligand = SITE + 0.01 + np.array([[0, 0.115, 0], [0, -0.058, 0.1], [0, -0.058, -0.1]])
    sampling = {"walkers": 12, "length": "100 ps", "frame_interval": "2 ps", "epochs": 40}
    config = write(tmp_path, system, np.vstack([HELIX, ligand]), 4.6 * DODECAHEDRON, sampling)
    campaign = Campaign.create(config, tmp_path / "out").run()

    def odds(r):
        return 4 * np.pi * r**2 * np.exp(DEPTH * np.exp(-(r**2) / (2 * WIDTH**2)))

    constant, binding = quad(odds, 0, 0.4)[0] / 1.66054, campaign.estimates().binding
    assert campaign.status()["analysis"]["question"] == "the binding of LIG1"
    assert binding.free_energy.value == pytest.approx(-KT * np.log(constant), abs=KT)
    ratio = binding.on_rate.value / binding.off_rate.value
    assert ratio == pytest.approx(np.exp(-binding.free_energy.value / KT), rel=0.02)
    # Diffusion to the well's rim at 0.33 nm from the bulk's edge, with D = kT / (m γ).
    capture = 4 * np.pi * KT / 240 / (1 / 0.33 - 1 / 1.0) / 1.66054e-12
    assert capture / 3 < binding.on_rate.value < capture * 3
    assert all("ligand" in name for name in campaign.selected_features())


@pytest.mark.parametrize("box", [2.2, 8.0])
def test_a_fold_is_pulled_open_unasked_and_must_fit_its_box(tmp_path, box):
    system, bonds = openmm.System(), openmm.HarmonicBondForce()
    wells = openmm.CustomBondForce(f"-{1.5 * KT}*exp(-(r-r0)^2/0.01)+{10 * KT}*max(0,1-r/0.45)^2")
    wells.addPerBondParameter("r0")
    for i in range(N_BEADS):
        system.addParticle(110)
        for j in range(i + 1, min(i + 6, N_BEADS)):
            length = float(np.linalg.norm(HELIX[i] - HELIX[j]))
            bonds.addBond(i, j, length, 3000) if j == i + 1 else wells.addBond(i, j, [length])
    boxed = openmm.CustomBondForce("0")
    boxed.setUsesPeriodicBoundaryConditions(True)
    for force in (bonds, wells, boxed):
        system.addForce(force)
    sampling = {"walkers": 6, "length": "40 ps", "frame_interval": "2 ps", "epochs": 12}
    config = write(tmp_path, system, HELIX, box * np.eye(3), sampling)
    campaign = Campaign.create(config, tmp_path / "out").run().with_biased()
    names, arrays = campaign.features()
    assert campaign.status()["analysis"]["biased_along"] == ["q(start)"]
    assert "q(start)" in campaign.selected_features()
    assert len(campaign.selected_features()) <= 5
    assert np.concatenate(arrays)[:, names.index("q(start)")].min() < 0.3
    energies = campaign.estimates().free_energies(lambda t: t.xyz[:, 0, 0] > t.xyz[:, 1, 0])
    assert any("periodic image" in str(e.reason) for e in energies.values()) == (box < 3)


def test_only_a_chain_that_spans_its_box_touches_its_image():
    topology = md.Topology()
    chain = topology.add_chain()
    for number in range(N_BEADS):
        topology.add_atom("CA", md.element.carbon, topology.add_residue("ALA", chain, number))
    for side, expected in ((2.4, True), (3.0, False)):
        wrapped = (HELIX + 1.5) % side
        frame = md.Trajectory(wrapped, topology, None, [[side] * 3], [[90] * 3])
        assert touches_image(frame) == expected
