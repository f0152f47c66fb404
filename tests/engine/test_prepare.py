import shutil

import mdtraj
import numpy as np
import openmm
import pytest
from openmm import app, unit

from adaptive_fs import Campaign
from adaptive_fs.engine.contexts import load_system
from adaptive_fs.engine.objects import system_table
from adaptive_fs.engine.settings import SystemSettings
from adaptive_fs.errors import InputError


def forces(prepared):
    return [type(force).__name__ for force in load_system(prepared.system_xml).system.getForces()]


def edited(source, path, keep=lambda line: True, change=lambda line: line):
    lines = [line for line in source.read_text().splitlines(True) if not line.startswith("CONECT")]
    path.write_text("".join(change(line) for line in lines if keep(line)))
    return path


def openmm_objects(prepared):
    system = openmm.XmlSerializer.deserialize(prepared.system_xml)
    return prepared.atoms.to_openmm(), system, prepared.structures[0].positions


def test_nobody_gets_vacuum_without_asking(prepare, in_vacuum):
    default = prepare()
    assert "GBSAOBCForce" in forces(default) and default.solvent == "implicit"
    assert "GBSAOBCForce" not in forces(in_vacuum)
    assert (default.temperature, default.timestep, default.pressure) == (300, 0.002, None)


@pytest.mark.parametrize("model", ["obc2", "obc1", "hct", "gbn", "gbn2"])
def test_implicit_models_equal_openmms_files(prepare, real_systems, model):
    ours = prepare(forcefield="amber99sbildn.xml", implicit_model=model)
    theirs = prepare(forcefield=["amber99sbildn.xml", f"implicit/{model}.xml"])
    assert sum("GB" in name for name in forces(theirs)) == 1
    energies = [real_systems["energy"](*openmm_objects(p)[1:], None) for p in (ours, theirs)]
    assert energies[0] == pytest.approx(energies[1], abs=1e-3)


def test_the_timestep_and_the_hydrogens_follow_each_other(prepare, dipeptide):
    heavy = prepare(hydrogen_mass="3 amu")
    expected = app.ForceField("amber14-all.xml").createSystem(
        app.PDBFile(str(dipeptide)).topology, hydrogenMass=3 * unit.amu
    )
    masses = [expected.getParticleMass(i)._value for i in range(22)]
    assert heavy.timestep == 0.004
    assert np.allclose(load_system(heavy.system_xml).masses, masses)
    assert np.allclose(load_system(prepare({"timestep": "4 fs"}).system_xml).masses, masses)
    assert prepare(constraints="none").timestep == 0.0005


def test_water_is_added_exactly_as_before_for_a_seed(prepare, small_box, in_water):
    again, other = prepare(**small_box), prepare(seed=2, **small_box)
    assert again.system_xml == in_water.system_xml
    assert np.array_equal(again.structures[0].positions, in_water.structures[0].positions)
    assert not np.array_equal(other.structures[0].positions, in_water.structures[0].positions)
    assert in_water.solute.tolist() == list(range(22))
    assert in_water.pressure == 1 and forces(in_water).count("MonteCarloBarostat") == 1


def test_several_bare_structures_get_the_same_atoms(
    prepare, build_peptide, write_pdb, tmp_path, run
):
    paths = []
    for name, angles in {"extended": (-140, 150), "helix": (-57, -47)}.items():
        full = write_pdb(tmp_path / "full.pdb", *build_peptide("HK", *angles))
        paths.append(edited(full, tmp_path / f"{name}.pdb", lambda line: line[76:78] != " H"))
    prepared = prepare(structure=paths, solvent="explicit", padding="0.55 nm", cutoff="0.7 nm")
    first, second = prepared.structures
    assert first.positions.shape == second.positions.shape and len(prepared.solute) == 51
    assert first.box[2, 0] != 0 and first.velocities is None
    system = load_system(prepared.system_xml).system
    [nonbonded] = [f for f in system.getForces() if isinstance(f, openmm.NonbondedForce)]
    charges = [nonbonded.getParticleParameters(i)[0]._value for i in range(prepared.n_atoms)]
    assert sum(charges) == pytest.approx(0, abs=1e-6)
    psi = [
        mdtraj.compute_psi(
            mdtraj.Trajectory(run(prepared, s).solute_xyz, prepared.solute_topology())
        )
        for s in prepared.structures
    ]
    assert np.cos(psi[0][1]).max() < 0 < np.cos(psi[1][1]).min()


def test_atoms_in_another_order_are_matched_by_name(prepare, dipeptide, tmp_path):
    lines = dipeptide.read_text().splitlines(True)[:22]
    lines[6:16] = lines[6:16][::-1]
    (tmp_path / "shuffled.pdb").write_text("".join(lines))
    first, second = prepare(structure=[dipeptide, tmp_path / "shuffled.pdb"]).structures
    assert np.array_equal(first.positions, second.positions)


def test_virtual_sites_are_recomputed_for_a_start(prepare, small_box, run):
    prepared = prepare(forcefield=["amber14-all.xml", "amber14/tip4pew.xml"], **small_box)
    sites = prepared.atoms.atom_number == 0
    assert sites.any() and len(prepared.solute) == 22
    stale = prepared.structures[0].positions + sites[:, None] * 0.05
    spoilt = run(prepared, prepared.structures[0]._replace(positions=stale))
    assert np.allclose(spoilt.end.positions, run(prepared).end.positions, atol=1e-4)


def test_a_solvated_pdb_keeps_or_sheds_its_water(prepare, in_water, write_pdb, tmp_path):
    topology, (positions, box, _) = in_water.atoms.to_openmm(), in_water.structures[0]
    wrapped = (positions % box.diagonal()) * unit.nanometer
    with pytest.raises(InputError, match="no periodic box"):
        prepare(structure=write_pdb(tmp_path / "boxless.pdb", topology, wrapped))
    topology.setPeriodicBoxVectors(box)
    path = write_pdb(tmp_path / "wet.pdb", topology, wrapped)
    wet = prepare({"ensemble": "NVT"}, structure=path, cutoff="0.7 nm")
    assert (wet.n_atoms, wet.solvent, wet.pressure) == (in_water.n_atoms, "explicit", None)
    assert np.allclose(
        np.diff(wet.solute_positions, axis=0), np.diff(positions[:22], axis=0), atol=1e-3
    )
    dry = prepare(structure=path, solvent="implicit")
    assert (dry.n_atoms, dry.periodic) == (22, False)
    with pytest.raises(InputError, match="under twice the cutoff"):
        prepare(structure=path)


def test_a_clash_is_minimised_and_a_sound_structure_is_not(prepare, dipeptide, tmp_path, run):
    given = app.PDBFile(str(dipeptide)).getPositions(asNumpy=True)._value
    assert np.array_equal(prepare().structures[0].positions, given)
    assert not np.array_equal(prepare(minimise=True).structures[0].positions, given)
    bent = edited(
        dipeptide,
        tmp_path / "bent.pdb",
        change=lambda s: s.replace("3.685   1.222", "3.685   0.622"),
    )
    assert any("Minimised" in note for note in prepare(structure=bent).notes)
    assert np.isfinite(run(prepare(structure=bent)).solute_xyz).all()


@pytest.mark.parametrize(
    ("edit", "system", "message"),
    [
        ({"keep": lambda s: " O   ACE" not in s}, {}, "no template for ACE 1"),
        ({"keep": lambda s: s[76:78] != " H"}, {"add_hydrogens": False}, "has no hydrogens"),
        (
            {"change": lambda s: s.replace("ALA", "XYZ") * (" HB" not in s)},
            {},
            "no template for XYZ A:2",
        ),
        ({"keep": lambda s: False}, {}, "is empty"),
        ({"change": lambda s: "text\n"}, {}, "cannot read|no atoms"),
        ({"change": lambda s: s.replace("   3.685", "     nan")}, {}, "not numbers"),
    ],
)
def test_a_bad_structure_is_refused_by_cause(prepare, dipeptide, tmp_path, edit, system, message):
    with pytest.raises(InputError, match=message):
        prepare(structure=edited(dipeptide, tmp_path / "bad.pdb", **edit), **system)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"forcefield": "amber99sb-ildn.xml"}, "did you mean 'amber99sbildn.xml'"),
        ({"forcefield": "amber99sb.xml", "solvent": "explicit"}, "no water"),
        ({"forcefield": ["amber99sb.xml", "amber99_obc.xml"], "solvent": "vacuum"}, "at odds"),
        ({"box": ["3 nm"] * 3}, "holds no solvent"),
        ({"box": ["3 nm"] * 2}, "three values"),
        ({"box": ["300 nm"] * 3, "solvent": "explicit"}, "five million"),
        ({"box": ["3 nm"] * 3, "box_angles": [20, 20, 100]}, "no box has the angles"),
        ({"dynamics": {"pressure": "1 bar"}}, "needs a box"),
        ({"defines": "POSRES"}, "no effect"),
        ({"hydrogen_mass": "6 amu"}, "lower system.hydrogen_mass"),
        ({"solute": "resname ALB"}, "matches no atom.*did you mean 'ALA'"),
        ({"solute": "protien"}, "did you mean 'protein'"),
        ({"solute": "resname and and"}, "cannot read"),
    ],
)
def test_bad_settings_are_refused_by_cause(prepare, settings, message):
    with pytest.raises(InputError, match=message):
        prepare(**settings)


def test_a_file_saved_on_windows_reads_the_same(prepare, dipeptide, tmp_path):
    path = tmp_path / "ALA.PDB"
    path.write_text(dipeptide.read_text() + "\n\n", encoding="utf-8-sig", newline="\r\n")
    saved, clean = prepare(structure=path), prepare()
    assert saved.system_xml == clean.system_xml
    assert np.array_equal(saved.structures[0].positions, clean.structures[0].positions)


def test_settings_survive_a_dump(dipeptide):
    settings = SystemSettings(structure=dipeptide, forcefield="amber03.xml", box=["30 A"] * 3)
    assert SystemSettings.model_validate(settings.model_dump(mode="json")) == settings


def test_objects_keep_their_barostat_integrator_and_boxes(prepare, in_water, tmp_path, run):
    topology, system, positions = openmm_objects(in_water)
    box = in_water.structures[0].box
    integrator = openmm.NoseHooverIntegrator(320, 5, 0.001)
    table = system_table(
        tmp_path, topology, system, [positions] * 2, box=[box, box * 1.01], integrator=integrator
    )
    prepared = prepare(**table)
    assert (prepared.temperature, prepared.timestep, prepared.friction) == (320, 0.001, None)
    [barostat] = load_system(prepared.system_xml).stochastic_forces
    assert barostat.getDefaultTemperature()._value == 320
    assert np.allclose(run(prepared, prepared.structures[1]).boxes[0], box * 1.01)
    assert np.array_equal(prepared.structures[0].positions, positions)
    assert forces(prepare({"pressure": "2 bar"}, **table)).count("MonteCarloBarostat") == 1
    assert "MonteCarloBarostat" not in forces(prepare({"ensemble": "nvt"}, **table))
    with pytest.raises(InputError, match="contradicts"):
        prepare(solvent="implicit", **table)


def test_a_custom_force_takes_its_parameter_from_the_state(prepare, in_vacuum, tmp_path, run):
    topology, system, positions = openmm_objects(in_vacuum)
    tether = openmm.CustomExternalForce("k * ((x - 0.6)^2 + y^2 + z^2)")
    tether.addGlobalParameter("k", 0)
    tether.addParticle(8)
    system.addForce(tether)
    system.removeForce(forces(in_vacuum).index("CMMotionRemover"))
    context = openmm.Context(system, openmm.VerletIntegrator(0.001))
    context.setPositions(positions)
    context.setParameter("k", 1000)
    state = context.getState(getPositions=True, getParameters=True)
    prepared = prepare({"friction": "5/ps"}, **system_table(tmp_path, topology, system, state))
    tethered = run(prepared, steps=100, intervals=60).solute_xyz[20:, 8]
    assert np.allclose(tethered.mean(axis=0), [0.6, 0, 0], atol=0.04)


@pytest.mark.parametrize(
    ("integrator", "message"),
    [
        (openmm.VerletIntegrator(0.001), "no thermostat"),
        (openmm.VariableLangevinIntegrator(300, 1, 0.001), "no fixed timestep"),
        (openmm.CustomIntegrator(0.001), "hides its temperature"),
    ],
)
def test_an_unfit_integrator_is_refused(prepare, in_vacuum, tmp_path, integrator, message):
    with pytest.raises(InputError, match=message):
        prepare(**system_table(tmp_path, *openmm_objects(in_vacuum), integrator=integrator))


def test_one_particle_in_a_model_potential_runs(prepare, tmp_path, run):
    topology, system = app.Topology(), openmm.System()
    topology.addAtom("X", None, topology.addResidue("X", topology.addChain()))
    system.addParticle(10)
    well = openmm.CustomExternalForce("50 * (x^2 + y^2 + z^2)")
    well.addParticle(0)
    system.addForce(well)
    brownian = openmm.BrownianIntegrator(300, 10, 0.01)
    prepared = prepare(**system_table(tmp_path, topology, system, [[0, 0, 0]], integrator=brownian))
    xyz = run(prepared, steps=100, intervals=2000).solute_xyz
    assert xyz.var() == pytest.approx(2.494 / 100, rel=0.1)


def test_adding_hydrogens_leaves_complete_residues_alone(
    prepare, build_peptide, write_pdb, tmp_path
):
    full = write_pdb(tmp_path / "full.pdb", *build_peptide("KA"))
    # A neutral lysine, which pH 7 would protonate, beside an alanine that lacks a hydrogen.
    partial = edited(full, tmp_path / "a.pdb", lambda s: "HZ3" not in s and "HB1 ALA" not in s)
    residues = prepare(structure=partial).topology().residues
    assert [residue.n_atoms for residue in residues] == [6, 21, 10, 6]


def test_added_water_leaves_room_for_the_cutoff(prepare):
    prepared = prepare(solvent="explicit", padding="0.1 nm", cutoff="0.7 nm", minimise=False)
    assert prepared.structures[0].box.diagonal().min() > 1.5


def test_charmm_termini_are_matched_by_patches(prepare, build_peptide, write_pdb, tmp_path):
    full = write_pdb(tmp_path / "full.pdb", *build_peptide("AS", caps=False))
    bare = edited(full, tmp_path / "bare.pdb", lambda line: line[76:78] != " H")
    prepared = prepare(structure=bare, forcefield="charmm36.xml", solvent="vacuum", cutoff="1.2 nm")
    assert prepared.n_atoms == 24 and "switched from 1 nm" in " ".join(prepared.notes)


def test_a_campaign_runs_from_objects_whose_files_are_gone(prepare, small_box, tmp_path):
    prepared = prepare(forcefield=["amber14-all.xml", "amber14/tip4pew.xml"], **small_box)
    topology, system, positions = openmm_objects(prepared)
    table = system_table(tmp_path / "inputs", topology, system, [positions, positions + 0.5])
    sampling = {"epochs": 2, "walkers": 2, "length": "0.04 ps", "frame_interval": "0.01 ps"}
    config = {"system": table, "sampling": sampling, "execution": {"workers": 1}}
    Campaign.create(config, tmp_path / "out")
    shutil.rmtree(tmp_path / "inputs")
    campaign = Campaign.open(tmp_path / "out")
    campaign.run()
    first, second, *later = campaign.trajectories()
    assert np.allclose(second.xyz[0] - first.xyz[0], 0.5, atol=1e-3)
    assert [trajectory.xyz.shape for trajectory in later] == [(5, 22, 3)] * 2


def test_only_what_was_built_is_equilibrated_by_default(prepare, small_box, in_water, in_vacuum):
    assert (in_water.equilibration, in_water.holds_solute) == (100, True)
    assert in_vacuum.equilibration == prepare(equilibrate="0 ps", **small_box).equilibration == 0
    asked = prepare(equilibrate="1 ns")
    assert (asked.equilibration, asked.holds_solute) == (1000, False)
