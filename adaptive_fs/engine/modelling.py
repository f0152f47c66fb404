"""Fitting structures to an OpenMM force field: hydrogens, virtual sites and water."""

import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import openmm
from openmm import app, unit

from adaptive_fs.engine.contexts import draw_seed
from adaptive_fs.engine.draft import Draft
from adaptive_fs.engine.protonation import check_named, wanted_variants
from adaptive_fs.engine.settings import SystemSettings
from adaptive_fs.errors import InputError, suggest
from adaptive_fs.molecules import openmm_private
from adaptive_fs.molecules.files import explained
from adaptive_fs.molecules.parameters import plain
from adaptive_fs.molecules.topology import TopologyTable

DEFAULT_FORCE_FIELD = ["amber14-all.xml", "amber14/tip3p.xml"]
_MOST_WATER_NM3 = 50_000
_MOST_RESIDUES_NAMED = 4


def load_force_field(files: list[Path | str]) -> app.ForceField:
    """Load the user's own files, given as Paths, and OpenMM's, given by name."""
    paths = []
    for file in files:
        if isinstance(file, str):
            folders = openmm_private.force_field_folders()
            known = {str(p.relative_to(d)): p for d in folders[::-1] for p in d.rglob("*.xml")}
            if file not in known:
                raise InputError(
                    f"system.forcefield: '{file}' is neither a file beside the config nor one of "
                    f"OpenMM's; {suggest(file, known)}"
                )
            file = known[file]
        paths.append(str(file))
    with explained("cannot load system.forcefield", "list sound files that belong together"):
        return app.ForceField(*paths)


@contextmanager
def seeded(rng: np.random.Generator) -> Iterator[None]:
    """Seed the global generator with which Modeller places hydrogens and ions."""
    earlier = random.getstate()
    random.seed(draw_seed(rng))
    try:
        yield
    finally:
        random.setstate(earlier)


def refuse_beads(draft: Draft) -> None:
    atoms = draft.atoms
    if (beads := atoms.protein_beads()).any():
        raise InputError(
            f"{atoms.residue_label(atoms.atom_residue[beads.argmax()])} in '{draft.path.name}' has "
            "no backbone but its CA, and the force field needs all heavy atoms; build them, or "
            "bring a coarse-grained model as system.system_xml"
        )


def _name(residue: app.Residue) -> str:
    return f"{residue.name} {residue.id}{residue.insertionCode.strip()}"


def _refusal(unmatched: list[app.Residue], forcefield: app.ForceField, path: Path) -> InputError:
    """Name the residues at fault. Those unknown by name come first, as they spoil neighbours."""
    templates = openmm_private.templates(forcefield)
    known = {name.rpartition("-")[2] for name in templates} | {"HIS"}
    unknown = [residue for residue in unmatched if residue.name not in known]
    at_fault = unknown or unmatched
    names = ", ".join(map(_name, at_fault[:_MOST_RESIDUES_NAMED]))
    if len(at_fault) > _MOST_RESIDUES_NAMED:
        names += f" and {len(at_fault) - _MOST_RESIDUES_NAMED} more"
    if all(residue.name == "HOH" or len(residue) == 1 for residue in at_fault):
        mend = (
            "list the file for this water model and its ions in system.forcefield, such as "
            "amber14/tip3p.xml or amber14/tip4pew.xml"
        )
    elif unknown:
        mend = (
            "add a file of parameters for it to system.forcefield, replace or remove it, or bring "
            "a system built elsewhere (system.topology or system.system_xml)"
        )
    else:
        mend = f"{_what_is_amiss(at_fault[0])}; mend that in the structure"
    return InputError(f"the force field has no template for {names} in '{path.name}'; {mend}")


def _what_is_amiss(residue: app.Residue) -> str:
    present = Counter(atom.name for atom in residue.atoms())
    if repeated := [name for name, count in present.items() if count > 1]:
        return f"{_name(residue)} repeats the atom name {repeated[0]}"
    if not any(atom.element == app.element.hydrogen for atom in residue.atoms()):
        return f"{_name(residue)} has no hydrogens (see system.add_hydrogens)"
    return f"{_name(residue)} has atoms or bonds missing or to spare"


def _variants(
    topology: app.Topology, unmatched: set[app.Residue], wanted: dict[int, str]
) -> list[Any]:
    """Return Modeller's variants: complete residues stay as they are, and others are as wanted."""
    kept: dict[int, list[tuple[str, str]]] = {}
    for bond in topology.bonds():
        for atom, parent in (bond, bond[::-1]):
            if atom.element == app.element.hydrogen and atom.residue not in unmatched:
                kept.setdefault(atom.residue.index, []).append((atom.name, parent.name))
    # To Modeller, CYX is any cysteine whose sulfur has no hydrogen.
    chosen = {index: variant.replace("CYM", "CYX") for index, variant in wanted.items()} | kept
    return [chosen.get(index) for index in range(topology.getNumResidues())]


def _close_rings(modeller: app.Modeller) -> None:
    """Take away the hydrogens that Modeller gives a chain's first nitrogen, even in a ring."""
    bonds = [(a, b) for bond in modeller.topology.bonds() for a, b in (bond, bond[::-1])]
    amides = {
        a for a, b in bonds if (a.name, b.name) == ("N", "C") and a.residue.index < b.residue.index
    }
    if spare := [b for a, b in bonds if a in amides and b.name in ("H2", "H3")]:
        modeller.delete(spare)


class Fitter:
    """Completes structures so that the force field matches them, all in the same way."""

    def __init__(self, forcefield: app.ForceField, settings: SystemSettings) -> None:
        self.forcefield, self.settings = forcefield, settings
        self._variants: list[Any] | None = None
        self._given_up_on: list[app.Residue] = []
        # OpenMM asks generators about a residue only when even patches have not matched it.
        forcefield.registerTemplateGenerator(lambda _, residue: self._given_up_on.append(residue))

    def _unmatched(self, topology: app.Topology) -> list[app.Residue]:
        unmatched = self.forcefield.getUnmatchedResidues(topology)
        if not unmatched:
            return []
        # That list knows nothing of patches, such as CHARMM's termini.
        self._given_up_on.clear()
        try:
            self.forcefield.createSystem(topology)
        except ValueError:
            if not self._given_up_on:
                raise
            return [r for r in unmatched if r.index >= self._given_up_on[0].index]
        return []

    def _unmatched_with_sites(self, modeller: app.Modeller) -> list[app.Residue]:
        """Add virtual sites if only they are missing. Return the residues that match nothing."""
        if unmatched := self._unmatched(modeller.topology):
            with suppress(ValueError):
                modeller.addExtraParticles(self.forcefield)
                return self._unmatched(modeller.topology)
        return unmatched

    def complete(self, draft: Draft) -> app.Modeller:
        """Add the hydrogens and virtual sites that are missing, or refuse."""
        asked, atoms = self.settings.add_hydrogens, draft.with_chain_ends()
        positions = [openmm.Vec3(*row) for row in draft.positions.tolist()]
        modeller = app.Modeller(atoms.to_openmm(), positions * unit.nanometer)
        with explained(f"cannot complete '{draft.path.name}'", "check its residues and bonds"):
            unmatched = self._unmatched_with_sites(modeller)
            if asked or (asked is None and unmatched):
                wanted = wanted_variants(atoms, draft.positions, draft.box, draft.named)
                # One thread repeats exactly. Later structures take the first one's protonation.
                platform = openmm.Platform.getPlatformByName("CPU")
                platform.setPropertyDefaultValue("Threads", "1")
                variants = self._variants or _variants(modeller.topology, set(unmatched), wanted)
                self._variants = modeller.addHydrogens(
                    pH=self.settings.ph, variants=variants, platform=platform
                )
                _close_rings(modeller)
                unmatched = self._unmatched_with_sites(modeller)
        if unmatched:
            raise _refusal(unmatched, self.forcefield, draft.path)
        check_named(TopologyTable.from_openmm(modeller.topology), draft.named)
        return modeller

    def solvate(self, modellers: list[app.Modeller], box: np.ndarray) -> None:
        """Put each structure in the (3, 3) ``box``, with the same water and ions."""
        if np.linalg.det(box) > _MOST_WATER_NM3:
            raise InputError(
                f"a box of {np.linalg.det(box):.3g} nm³ would hold over five million atoms; check "
                "the units of system.box, and that the structure's molecules lie together"
            )
        for modeller in modellers:
            self._add_water(modeller, box)
        counts = [Counter(r.name for r in modeller.topology.residues()) for modeller in modellers]
        for modeller, count in zip(modellers, counts, strict=True):
            # Spare salt comes in pairs, so dropping it leaves the system neutral.
            spare = {name: n - min(other[name] for other in counts) for name, n in count.items()}
            residues = list(modeller.topology.residues())[::-1]
            doomed = [
                residue
                for name in ("HOH", "NA", "CL")
                for residue in [r for r in residues if r.name == name][: spare.get(name, 0)]
            ]
            if doomed:
                modeller.delete(doomed)

    def _add_water(self, modeller: app.Modeller, box: np.ndarray) -> None:
        with explained("cannot add water", "list a file for water and ions in system.forcefield"):
            modeller.addSolvent(
                self.forcefield,
                model=self._water_model(),
                boxVectors=[openmm.Vec3(*vector) for vector in box.tolist()],
                ionicStrength=self.settings.ionic_strength * unit.molar,
            )

    def _water_model(self) -> str:
        """Name OpenMM's box of water whose molecules have the force field's number of sites."""
        for template in openmm_private.templates(self.forcefield).values():
            elements = Counter(atom.element and atom.element.symbol for atom in template.atoms)
            sites = elements.pop(None, 0)
            if elements == {"O": 1, "H": 2}:
                drude = len(template.virtualSites) < sites
                return "swm4ndp" if drude else ("tip3p", "tip4pew", "tip5p")[sites]
        raise InputError(
            "the force field has no water to solvate with; add a file for water and ions to "
            "system.forcefield, such as amber14/tip3p.xml"
        )


def in_order_of(reference: app.Topology, modeller: app.Modeller, path: Path) -> np.ndarray:
    """Return the modeller's positions in the reference's order of atoms, matched by name."""

    def keys(topology: app.Topology) -> list[tuple[int, str, str]]:
        return [(atom.residue.index, atom.residue.name, atom.name) for atom in topology.atoms()]

    ours, theirs = keys(reference), keys(modeller.topology)
    positions = np.array(plain(modeller.positions))
    if ours == theirs:
        return positions
    odd = sorted(set(ours) ^ set(theirs))
    if odd or len(set(ours)) < len(ours) or len(ours) != len(theirs):
        where = ", first at {2} of {1}".format(*odd[0]) if odd else ""
        raise InputError(
            f"'{path.name}' and the first structure hold different atoms{where}; all starting "
            "structures must be of one system"
        )
    index = {key: i for i, key in enumerate(theirs)}
    return positions[[index[key] for key in ours]]


def has_implicit_solvent(forcefield: app.ForceField) -> bool:
    """Say whether one of the force field's files is an implicit solvent."""
    kinds = " ".join(type(generator).__name__ for generator in forcefield.getGenerators())
    scripts = " ".join(openmm_private.scripts(forcefield))
    return "GB" in kinds or "Kirkwood" in kinds or "customgbforces" in scripts
