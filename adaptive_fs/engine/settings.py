"""The [system] and [dynamics] tables. None stands for a default that depends on the system."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
)

from adaptive_fs.errors import InputError
from adaptive_fs.options import (
    Concentration,
    InputFile,
    Length,
    Mass,
    Options,
    Pressure,
    Rate,
    Temperature,
    Time,
    file_finder,
)

DEFAULT_TEMPERATURE = 300.0


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | Path) else value


def _folded(value: Any) -> Any:
    return value.strip().casefold() if isinstance(value, str) else value


def _three(value: Any) -> Any:
    if value is not None and not (isinstance(value, list | tuple) and len(value) == 3):
        raise InputError(f"{value!r} is not a list of three values; give one for each box vector")
    return value


def _find_force_field(typed: Any, info: ValidationInfo) -> Path | str:
    if not isinstance(typed, str | Path):
        raise InputError(f"{typed!r} is not a force field; put a file's name in quotes")
    try:
        return file_finder(info).find(str(typed))
    except InputError:
        return str(typed)


def _name_force_field(file: Path | str, info: SerializationInfo) -> str:
    return file_finder(info).name(file) if isinstance(file, Path) else file


ForceFieldFile = Annotated[
    Path | str, PlainValidator(_find_force_field), PlainSerializer(_name_force_field)
]
"""The user's own file, as a Path, or else the name of one that comes with OpenMM."""

Solvent = Literal["vacuum", "implicit", "explicit"]
ImplicitModel = Literal["obc2", "obc1", "hct", "gbn", "gbn2"]
_LISTED, _FOLDED, _THREE = map(BeforeValidator, (_listed, _folded, _three))
_Edge = Annotated[Length, Field(gt=0)]
_Angle = Annotated[float, Field(gt=0, lt=180)]


class SystemSettings(Options):
    """What to simulate, and how to prepare it."""

    structure: Annotated[list[InputFile], _LISTED] = Field(
        min_length=1,
        description="Coordinates: PDB, PDBx/mmCIF, gro, CHARMM or Amber crd, inpcrd, rst7, or an "
        "OpenMM State as XML. A list gives several starting structures of the same atoms.",
    )
    forcefield: Annotated[list[ForceFieldFile] | None, _LISTED] = Field(
        None,
        min_length=1,
        description="OpenMM force-field files, your own or those that come with OpenMM. Without "
        "`topology` or `system_xml`, the default is amber14-all.xml and amber14/tip3p.xml.",
    )
    topology: InputFile | None = Field(
        None,
        description="An Amber prmtop or parm7, a GROMACS top or a CHARMM psf. With `system_xml` "
        "or `forcefield`, a PDB or PDBx/mmCIF file that names the atoms, if `structure` does not.",
    )
    parameters: Annotated[list[InputFile] | None, _LISTED] = Field(
        None,
        min_length=1,
        description="For a psf: the rtf, prm and str files, or a toppar.str that lists them.",
    )
    defines: Annotated[list[str] | None, _LISTED] = Field(
        None, description='For a GROMACS top: preprocessor symbols, like "HEAVY_H" or "K=500".'
    )
    system_xml: InputFile | None = Field(
        None, description="A serialized OpenMM System, used with all its forces and constraints."
    )
    integrator_xml: InputFile | None = Field(
        None,
        description="A serialized OpenMM Integrator, in place of LangevinMiddle. It supplies the "
        "defaults of [dynamics].",
    )
    solvent: Annotated[Solvent | None, _FOLDED] = Field(
        None,
        description="By default explicit if the files hold a box of solvent, and otherwise "
        "implicit. With a force field, explicit adds water to a dry structure.",
    )
    implicit_model: Annotated[ImplicitModel | None, _FOLDED] = Field(
        None, description="The generalised Born model of implicit solvent; by default obc2."
    )
    hydrogen_mass: Mass | None = Field(
        None,
        ge=1,
        le=6,
        description="The mass of each hydrogen outside water, taken from its heavy atom. By "
        "default as in the files, or 3 amu if the timestep needs it.",
    )
    constraints: Annotated[Literal["h-bonds", "all-bonds", "none"] | None, _FOLDED] = Field(
        None, description="Which bonds keep their length; by default h-bonds. Water is rigid."
    )
    box: Annotated[list[_Edge] | None, _THREE] = Field(
        None,
        description="The lengths of the three box vectors. They replace any box in the files, "
        "and set the size of the box when water is added.",
    )
    box_angles: Annotated[list[_Angle] | None, _THREE] = Field(
        None, description="The angles α, β and γ of `box` in degrees; by default all 90."
    )
    cutoff: Length | None = Field(
        None,
        gt=0,
        description="The nonbonded cutoff. In a box the default is 1 nm, or 1.2 nm for CHARMM "
        "force fields, with PME beyond. Without a box there is none by default.",
    )
    switch_distance: Length | None = Field(
        None,
        gt=0,
        description="Where Lennard-Jones forces start to fade. By default 0.2 nm short of the "
        "cutoff for CHARMM force fields, and at the cutoff (no switching) for others.",
    )
    add_hydrogens: bool | None = Field(
        None, description="Add missing hydrogens. By default, if the force field needs them."
    )
    ph: float = Field(
        7.0, ge=0, le=14, description="The pH that sets protonation when hydrogens are added."
    )
    padding: Length = Field(
        1.0,
        gt=0,
        le=10,
        description="When water is added without `box`: the least gap between the solute, "
        "however it turns, and a face of the dodecahedral box.",
    )
    ionic_strength: Concentration = Field(
        0.15,
        ge=0,
        le=6,
        description="When water is added: NaCl, beyond the ions that neutralise the solute.",
    )
    minimise: bool | None = Field(
        None,
        description="Minimise each structure first. By default, only as far as needed to remove "
        "forces too large for dynamics.",
    )
    equilibrate: Time | None = Field(
        None,
        ge=0,
        description="Free dynamics to run on each structure before the first epoch. By default "
        "none, unless atoms were added: then 100 ps in explicit solvent and 10 ps otherwise, with "
        "the solute's heavy atoms held in place.",
    )
    solute: str | None = Field(
        None,
        description="An MDTraj selection of the atoms to save at every frame and analyse. By "
        "default all but water, free ions, lipids and other small molecules in many copies.",
    )


class DynamicsSettings(Options):
    """The integrator and the ensemble."""

    temperature: Temperature | None = Field(
        None, gt=0, description="By default that of the XML files, or else 300 K."
    )
    timestep: Time | None = Field(
        None,
        gt=0,
        description="By default that of `integrator_xml`; or else 4 fs with hydrogens of 3 amu "
        "or more, 2 fs with lighter ones, and 0.5 fs if bonds to hydrogen are not constrained.",
    )
    friction: Rate | None = Field(
        None, gt=0, description="By default that of `integrator_xml`, or else 1/ps."
    )
    ensemble: Annotated[Literal["nvt", "npt"] | None, _FOLDED] = Field(
        None,
        description="By default npt in a box and nvt without one. A `system_xml` is npt only if "
        "it holds a barostat, or if `pressure` is set.",
    )
    pressure: Pressure | None = Field(
        None, gt=0, description="By default that of the System's own barostat, or else 1 bar."
    )
