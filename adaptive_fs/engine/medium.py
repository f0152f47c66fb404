"""Deciding what surrounds the solute, and the nonbonded settings that follow from it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import openmm
from openmm import app, unit

from adaptive_fs.engine.settings import Solvent, SystemSettings
from adaptive_fs.errors import InputError
from adaptive_fs.molecules.files import StructureFile
from adaptive_fs.molecules.openmm_private import born_force
from adaptive_fs.molecules.solute import Molecules

_LEAST_LIQUID_DENSITY = 15
"""Heavy atoms per nm³. Liquids hold 25 to 35."""
_CHARMM_CUTOFF, _CHARMM_SWITCH_WIDTH, _USUAL_CUTOFF = 1.2, 0.2, 1.0
_CONSTRAINTS = {"h-bonds": app.HBonds, "all-bonds": app.AllBonds, "none": None}
_BORN_MODELS = {"hct": "HCT", "obc1": "OBC1", "obc2": "OBC2", "gbn": "GBn", "gbn2": "GBn2"}


def is_packed(molecules: Molecules, structure: StructureFile) -> bool:
    """Say whether the box is as full as a liquid. That of an experimental crystal may be too."""
    heavy = np.count_nonzero(molecules.atoms.atom_number > 1)
    return structure.box is not None and heavy > _LEAST_LIQUID_DENSITY * np.linalg.det(
        structure.box
    )


def choose_solvent(
    settings: SystemSettings,
    molecules: Molecules,
    structure: StructureFile,
    bulk: bool,
    wants_water: bool = False,
) -> Solvent:
    """Return the solvent that was asked for, or that the files imply beyond doubt.

    A dry structure gets water if it ``wants_water``.
    """
    name, box = structure.path.name, structure.box
    if settings.solvent == "implicit" and settings.box:
        raise InputError('system.box does not go with solvent = "implicit"; remove one of them')
    if bulk and box is None and settings.solvent in (None, "explicit"):
        raise InputError(
            f"'{name}' holds solvent but no periodic box; give the box that it was built in, "
            'like system.box = ["3 nm", "3 nm", "3 nm"]'
        )
    if settings.solvent:
        return settings.solvent
    if bulk:
        if not is_packed(molecules, structure):
            raise InputError(
                f"the solvent in '{name}' fills under half of its box; mend system.box, or set "
                'system.solvent = "explicit" to use it as it is'
            )
        return "explicit"
    if wants_water:
        return "explicit"
    if settings.box:
        raise InputError(
            f"system.box is set but '{name}' holds no solvent; set system.solvent = \"explicit\" "
            "to fill the box with water, or remove the box"
        )
    return "implicit"


@dataclass(frozen=True)
class Medium:
    """The solvent and nonbonded settings of a System that is about to be built."""

    settings: SystemSettings
    solvent: Solvent
    is_charmm: bool

    def __post_init__(self) -> None:
        if self.settings.implicit_model and self.solvent != "implicit":
            raise InputError(
                f"system.implicit_model is set but the solvent is {self.solvent}; remove it, or "
                'set system.solvent = "implicit"'
            )
        if self.switch and not (self.cutoff and self.switch <= self.cutoff):
            raise InputError("system.switch_distance needs a longer system.cutoff; mend either")

    @property
    def periodic(self) -> bool:
        return self.solvent == "explicit" or self.settings.box is not None

    @property
    def cutoff(self) -> float | None:
        usual = _CHARMM_CUTOFF if self.is_charmm else _USUAL_CUTOFF
        return self.settings.cutoff or (usual if self.periodic else None)

    @property
    def switch(self) -> float | None:
        usual = self.cutoff - _CHARMM_SWITCH_WIDTH if self.cutoff and self.is_charmm else None
        return self.settings.switch_distance or usual

    @property
    def born_model(self) -> str:
        return _BORN_MODELS[self.settings.implicit_model or "obc2"]

    def options(self) -> dict[str, Any]:
        """Return the arguments that every format's ``createSystem`` shares."""
        method = app.CutoffNonPeriodic if self.cutoff else app.NoCutoff
        options = {
            "nonbondedMethod": app.PME if self.periodic else method,
            "constraints": _CONSTRAINTS[self.settings.constraints or "h-bonds"],
        }
        if self.cutoff:
            options["nonbondedCutoff"] = self.cutoff * unit.nanometer
        if self.switch and self.switch != self.cutoff:
            options["switchDistance"] = self.switch * unit.nanometer
        return options

    def finish(self, system: openmm.System, topology: app.Topology) -> None:
        """Set what ``createSystem`` does not, such as generalised Born solvent if it has none."""
        if self.is_charmm:
            self._follow_charmm(system)
        nonbonded = [f for f in system.getForces() if isinstance(f, openmm.NonbondedForce)]
        if not self.periodic:
            # With a cutoff, OpenMM would otherwise put water's dielectric beyond it.
            for force in nonbonded:
                force.setReactionFieldDielectric(1)
        if self.solvent != "implicit" or has_implicit_solvent(system):
            return
        if len(nonbonded) != 1:
            raise InputError(
                "this force field takes no generalised Born solvent; add its own implicit-solvent "
                'file to system.forcefield, or set system.solvent to "explicit" or "vacuum"'
            )
        model = born_force(self.born_model)
        # The built-in force is the same model as implicit/obc2.xml, and several times faster.
        built_in = self.born_model == "OBC2"
        born = openmm.GBSAOBCForce() if built_in else model(SA="ACE", cutoff=self.cutoff)
        for atom, parameters in enumerate(model.getStandardParameters(topology)):
            charge = nonbonded[0].getParticleParameters(atom)[0]
            if built_in:
                born.addParticle(charge, *parameters)
            else:
                born.addParticle([charge, *parameters])
        if built_in:
            born.setSolventDielectric(78.5)
        else:
            born.finalize()
        if self.cutoff:
            born.setNonbondedMethod(born.CutoffNonPeriodic)
            born.setCutoffDistance(self.cutoff)
        system.addForce(born)

    def _follow_charmm(self, system: openmm.System) -> None:
        """Switch Lennard-Jones off with no correction beyond, as CHARMM's were fitted.

        Its polarisable force fields were fitted with the correction.
        """
        forces = system.getForces()
        corrected = any(isinstance(force, openmm.DrudeForce) for force in forces)
        for force in forces:
            if isinstance(force, openmm.NonbondedForce) and not corrected:
                force.setUseDispersionCorrection(False)
            elif isinstance(force, openmm.CustomNonbondedForce) and not corrected:
                force.setUseLongRangeCorrection(False)
                # OpenMM leaves the switch off the force that holds a prmtop's NBFIX pairs.
                if self.switch and self.switch != self.cutoff:
                    force.setUseSwitchingFunction(True)
                    force.setSwitchingDistance(self.switch)

    def describe(self, own_implicit_model: bool = False) -> str:
        """Return a sentence for the user."""
        cutoff = f"a cutoff of {self.cutoff:g} nm" if self.cutoff else "no cutoff"
        if self.switch and self.switch != self.cutoff:
            cutoff += f", switched from {self.switch:g} nm"
        if self.solvent == "implicit":
            model = "the force field's own" if own_implicit_model else self.born_model
            return f"The solvent is implicit ({model}), with {cutoff}."
        medium = (
            "The solvent is explicit" if self.solvent == "explicit" else "The system is in vacuum"
        )
        return f"{medium}, with {'PME and ' if self.periodic else ''}{cutoff}."


def has_implicit_solvent(system: openmm.System) -> bool:
    """Say whether any of the System's forces is an implicit solvent."""
    kinds = openmm.GBSAOBCForce, openmm.CustomGBForce, openmm.AmoebaGeneralizedKirkwoodForce
    return any(isinstance(force, kinds) for force in system.getForces())
