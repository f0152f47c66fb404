"""``adaptive-fs init``: a short campaign.toml that suits a structure."""

import json
import os
import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from adaptive_fs.errors import InputError

_COMMENTS = {
    "structure": "a list gives several starting structures",
    "box": "from the files beside the psf",
}
_REST = """
[dynamics]  # quantities always carry a unit
{dynamics}

[sampling]
epochs = 20  # raise it and run again to extend the campaign
walkers = 16  # segments in each epoch
# length = "200 ps"  # of a segment; the default grows with the solute
# frame_interval = "2 ps"
# bias = false  # by default, biased walkers weigh the states, found or under [states]

[execution]
# workers = 2  # by default, one for each core or GPU
"""


def _toml(value: Any, base: Path) -> str:
    if isinstance(value, list):
        items = [_toml(item, base) for item in value]
        if len(", ".join(items)) < 70:
            return f"[{', '.join(items)}]"
        return "[\n" + "".join(f"    {item},\n" for item in items) + "]"
    if isinstance(value, Path):
        # Folders are resolved, since ".." leads elsewhere from a linked one.
        value = os.path.relpath(value.parent.resolve() / value.name, base.resolve())
    return json.dumps(value, ensure_ascii=False)


def _solvent_lines(table: dict[str, Any], solvent: str | None) -> list[str]:
    if "system_xml" in table or solvent is None:
        return []
    if solvent == "explicit":
        lines = ['solvent = "explicit"  # the solvent in the files, or else water and ions']
    elif "forcefield" in table:
        lines = ['solvent = "implicit"  # or "explicit", which adds water and ions, or "vacuum"']
    else:
        lines = ['solvent = "implicit"  # or "vacuum"']
    return [
        *lines,
        '# hydrogen_mass = "3 amu"  # allows steps of 4 fs',
        '# equilibrate = "100 ps"  # dynamics before epoch 1; by default, if atoms are added',
    ]


def _config_text(table: dict[str, Any], base: Path, solvent: str | None) -> str:
    system = [
        f"{key} = {_toml(value, base)}" + (f"  # {_COMMENTS[key]}" if key in _COMMENTS else "")
        for key, value in table.items()
    ]
    if "system_xml" in table:
        dynamics = ['# temperature = "300 K"  # by default, as in the XML files']
    else:
        dynamics = ['temperature = "300 K"']
        if solvent == "explicit":
            dynamics.append('# ensemble = "nvt"  # by default npt, at 1 bar')
    lines = [
        "[system]  # paths are relative to this file",
        *system,
        *_solvent_lines(table, solvent),
    ]
    return "\n".join(lines) + "\n" + _REST.format(dynamics="\n".join(dynamics))


def init(
    structure: Annotated[
        Path,
        typer.Argument(
            help="Coordinates, a prmtop, top or psf, a System or State XML, or a small molecule."
        ),
    ],
    topology: Annotated[
        Path | None, typer.Option(help="Its topology, if the files beside it leave that open.")
    ] = None,
    ligand: Annotated[
        list[str] | None,
        typer.Option(help="An sdf, mol2 or smi file, or a SMILES; repeat for more."),
    ] = None,
    out: Annotated[Path, typer.Option(help="The config to write.")] = Path("campaign.toml"),
) -> None:
    """Write a commented campaign.toml for a structure."""
    from adaptive_fs.engine.assemble import assemble
    from adaptive_fs.engine.discover import draft_table
    from adaptive_fs.engine.settings import SystemSettings
    from adaptive_fs.options import FileFinder, validate
    from adaptive_fs.randomness import stream

    if os.path.lexists(out):
        raise InputError(f"'{out}' exists already; remove it, or name another file with --out")
    find = FileFinder().find
    table = draft_table(find(str(structure)), find(str(topology)) if topology else None)
    if ligand:
        table["ligands"] = validate(SystemSettings, table | {"ligands": ligand}, "system").ligands
    solvent, problem = None, None
    try:
        solvent = assemble(validate(SystemSettings, table, "system"), stream(0, 0, "init")).solvent
    except InputError as error:
        # The mend is often an edit to the config, so it is written all the same.
        problem = error
    out.parent.mkdir(parents=True, exist_ok=True)
    with out.open("x", encoding="utf-8") as file:
        file.write(_config_text(table, out.parent, solvent))
    if problem:
        raise InputError(f"wrote '{out}', but it cannot run yet: {problem}")
    print(f"Wrote '{out}'. Next: adaptive-fs check {shlex.quote(str(out))}")
