"""The [system] and [dynamics] tables. None stands for a default that depends on the system."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationInfo,
    model_validator,
)

from adaptive_fs.errors import InputError, suggest
from adaptive_fs.molecules.names import AMINO_ACIDS, SMALL_MOLECULE_SUFFIXES, THREE_LETTERS
from adaptive_fs.options import (
    Concentration,
    InputFile,
    Length,
    Mass,
    Options,
    Pressure,
    Rate,
    Stiffness,
    Temperature,
    Time,
    file_finder,
)

DEFAULT_TEMPERATURE = 300.0
LONGEST_LOOP = 12
"""In residues. A longer loop has a structure of its own, which a guess would miss."""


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


def _find_ligand(typed: Any, info: ValidationInfo) -> Path | str:
    if not isinstance(typed, str | Path) or not str(typed).strip():
        raise InputError(f"{typed!r} is not a ligand; put a file's name or a SMILES in quotes")
    is_file = str(typed).strip().lower().removesuffix(".gz").endswith(SMALL_MOLECULE_SUFFIXES)
    return file_finder(info).find(str(typed).strip()) if is_file else str(typed).strip()


def _upper(value: Any) -> Any:
    if isinstance(value, dict):
        return {_upper(key): _upper(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_upper, value))
    return value.strip().upper() if isinstance(value, str) else value


def _amino_acid(name: str) -> str:
    if name not in AMINO_ACIDS:
        raise InputError(
            f"'{name}' is not a standard amino acid; {suggest(name, sorted(AMINO_ACIDS))}"
        )
    return name


def _sequence(text: str) -> str:
    """Return three-letter names. One word that is none of those is read letter by letter."""
    words = text.replace("-", " ").replace(",", " ").split()
    if not words or set(text) <= set(". "):
        raise InputError('name the missing residues, like "GLY ALA SER"')
    if len(words) == 1 and words[0] not in AMINO_ACIDS:
        words = list(words[0])
    return " ".join(_amino_acid(THREE_LETTERS.get(word, word)) for word in words)


def _name_file_or_text(file: Path | str, info: SerializationInfo) -> str:
    return file_finder(info).name(file) if isinstance(file, Path) else file


ForceFieldFile = Annotated[
    Path | str, PlainValidator(_find_force_field), PlainSerializer(_name_file_or_text)
]
"""The user's own file, as a Path, or else the name of one that comes with OpenMM."""

LigandSource = Annotated[
    Path | str, PlainValidator(_find_ligand), PlainSerializer(_name_file_or_text)
]
"""A file, as a Path, or else a SMILES."""

Solvent = Literal["vacuum", "implicit", "explicit"]
ImplicitModel = Literal["obc2", "obc1", "hct", "gbn", "gbn2"]
_LISTED, _FOLDED, _THREE, _UPPER = map(BeforeValidator, (_listed, _folded, _three, _upper))
_Edge = Annotated[Length, Field(gt=0)]
_Angle = Annotated[float, Field(gt=0, lt=180)]


class RestraintSettings(Options):
    """A harmonic restraint on atoms of the solute. It acts on every walker, and on the results."""

    kind: Annotated[Literal["positions", "distance", "wall"], _FOLDED] = Field(
        description="To hold atoms where the first structure has them; to hold the distance "
        "between the centres of two groups; or to keep a ligand near its receptor."
    )
    atoms: str | None = Field(
        None, description="An MDTraj selection. For a wall, by default the ligand's heavy atoms."
    )
    to: str | None = Field(
        None, description="The other group. For a wall, by default the receptor's CA atoms."
    )
    distance: Length | None = Field(None, ge=0, description="The distance to hold.")
    least: Length | None = Field(None, gt=0, description="Or no force acts above this distance,")
    most: Length | None = Field(
        None,
        gt=0,
        description="and below this one. By default a wall leaves 0.6 nm of bulk all round.",
    )
    stiffness: Stiffness = Field(1000.0, gt=0, description="k, in the energy ½ k x².")

    @model_validator(mode="after")
    def _suits_its_kind(self) -> Self:
        given = {
            key
            for key in ("atoms", "to", "distance", "least", "most")
            if getattr(self, key) is not None
        }
        needed, allowed = {
            "positions": ({"atoms"}, {"atoms"}),
            "distance": ({"atoms", "to"}, given),
            "wall": (set(), {"atoms", "to", "most"}),
        }[self.kind]
        for key in sorted(needed - given):
            raise InputError(f"a restraint of the kind {self.kind} needs `{key}`; add it")
        for key in sorted(given - allowed):
            raise InputError(f"`{key}` has no effect on the kind {self.kind}; remove it")
        if self.kind == "distance" and ("distance" in given) == bool(given & {"least", "most"}):
            raise InputError("give either `distance`, or one or both of `least` and `most`")
        if self.least and self.most and self.least > self.most:
            raise InputError("`least` is above `most`; swap them")
        return self


class SystemSettings(Options):
    """What to simulate, and how to prepare it."""

    structure: Annotated[list[InputFile], _LISTED] = Field(
        min_length=1,
        description="Coordinates: PDB, PDBx/mmCIF, gro, CHARMM or Amber crd, inpcrd, rst7, or an "
        "OpenMM State as XML; or a small molecule alone, as sdf, mol2 or smi. A list gives "
        "several starting structures of the same atoms.",
    )
    ligands: Annotated[list[LigandSource] | None, _LISTED] = Field(
        None,
        description="Small molecules to parameterise: sdf, mol2 or smi files, or SMILES. Each "
        "replaces the residues that have its heavy atoms, or else is placed in the solvent.",
    )
    ligand_forcefield: Annotated[str | None, _FOLDED] = Field(
        None, description="An OpenFF or GAFF force field, like gaff-2.11; by default openff-2.3.0."
    )
    drop: Annotated[list[str] | None, _UPPER, _LISTED] = Field(
        None, description="Names of residues to leave out, such as a cofactor's."
    )
    substitute: Annotated[dict[str, Annotated[str, AfterValidator(_amino_acid)]] | None, _UPPER] = (
        Field(None, description='The standard amino acid to simulate for another: {NLE = "LEU"}.')
    )
    loops: Annotated[dict[str, Annotated[str, AfterValidator(_sequence)]] | None, _UPPER] = Field(
        None,
        description=f"Up to {LONGEST_LOOP} residues to build in a gap, by the chain and number of "
        'the one before it: {"A:146" = "GLU THR TRP"}.',
    )
    restraints: list[RestraintSettings] | None = Field(
        None, description="Tables of `[[system.restraints]]`."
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
        description="By default explicit if the files hold a box of solvent, or for a force field "
        "on a protein with a ligand; and otherwise implicit. With a force field, explicit "
        "adds water to a dry structure.",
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
        "however it turns, and a face of the dodecahedral box. For a protein with a ligand, the "
        "default grows until a third of the box is bulk.",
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
