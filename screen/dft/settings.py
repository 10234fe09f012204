"""Whether a job has the settings that Materials Project's energies, and so our hulls, depend on.

The values come from pymatgen's `MPRelaxSet`. Its own check covers the functional, U and the potentials' names.
"""

import gzip
import json
from collections.abc import Iterator
from math import isclose, prod
from typing import TYPE_CHECKING, Any

from screen.dft.calculation import Calculation
from screen.downloads import download

if TYPE_CHECKING:
    from pymatgen.io.vasp import Vasprun

#: pymatgen says "PBE" where an INCAR has GGA = PE, which is what these potentials give without it.
_RUN_TYPES = ("GGA", "GGA+U", "PBE", "PBE+U")
_FAMILY = "PAW_PBE"
#: Tags that Materials Project leaves at VASP's default, and that change the energy.
_DEFAULTS = {"PSTRESS": 0, "LSORBIT": False}
#: A mesh with under this share of Materials Project's k-points, so half as fine along each axis, is refused.
_FEWEST_KPOINTS = 1 / 8
_FEW_KPOINTS = 1 / 2


def _materials_project() -> dict[str, Any]:
    from pymatgen.io.vasp.sets import MPRelaxSet

    return dict(MPRelaxSet.CONFIG)


def wrong_physics(job: Calculation) -> Iterator[str]:
    """How a job's functional, potentials and U differ from Materials Project's."""
    assert job.composition is not None
    config = _materials_project()
    if job.run_type not in _RUN_TYPES:
        yield f"the functional is {job.run_type or 'not stated'}, not PBE (GGA or GGA+U)"
    elements = sorted(job.composition.elements, key=lambda element: element.X)
    used = {_element_of(title): title for title in job.potentials}
    u_values = config["INCAR"]["LDAUU"].get(elements[-1].symbol, {})
    for symbol in (element.symbol for element in elements):
        wanted = config["POTCAR"].get(symbol)
        if wanted is None:
            yield f"Materials Project has no potential for {symbol}"
        elif used and used.get(symbol, "").split()[:2] != [_FAMILY, wanted]:
            yield f"the potential of {symbol} is {used.get(symbol, 'not stated')}, not {_FAMILY} {wanted}"
        u = job.hubbards.get(symbol, 0)
        if not isclose(u, u_values.get(symbol, 0), abs_tol=1e-4):
            yield f"U on {symbol} is {u:g} eV, not {u_values.get(symbol, 0):g}"


def _element_of(title: str) -> str:
    """Of "PAW_PBE Fe_pv 06Sep2000" or "PAW_PBE H1.25 07Sep2000"."""
    name = [*title.split(), "", ""][1]
    return name.partition("_")[0].rstrip("0123456789.")


def wrong_tags(run: "Vasprun") -> Iterator[str]:
    """How the rest of a run's INCAR and its k-points fall short of Materials Project's."""
    wanted = _materials_project()["INCAR"]
    # Among its parameters, VASP writes ENCUT as ENMAX, and does not give the LDAU lists whole.
    tags = {"ENCUT": run.parameters.get("ENMAX", wanted["ENCUT"]), **run.parameters, **run.incar}
    if tags["ENCUT"] < wanted["ENCUT"]:
        yield f"ENCUT is {tags['ENCUT']:g}, below {wanted['ENCUT']}"
    for tag, value in (_DEFAULTS | {tag: wanted[tag] for tag in ("ISPIN", "LASPH")}).items():
        if tags.get(tag, value) != value:
            yield f"{tag} is {tags[tag]}, not {value}"
    if tags.get("IBRION") == 0 and tags.get("NSW", 0) > 0:
        yield "it is molecular dynamics (IBRION is 0)"
    if run.is_hubbard:
        if (kind := run.incar.get("LDAUTYPE", 2)) not in (wanted["LDAUTYPE"], [wanted["LDAUTYPE"]]):
            yield f"LDAUTYPE is {kind}, not {wanted['LDAUTYPE']}"
        for (symbol, u), shell in zip(run.hubbards.items(), run.incar.get("LDAUL", ()), strict=False):
            if u and shell != 2:
                yield f"LDAUL on {symbol} is {shell}, not 2"
    yield from _coarse_mesh(run, _FEWEST_KPOINTS)


def remarks_on_tags(run: "Vasprun") -> list[str]:
    """What is short of Materials Project's settings, but too little to refuse."""
    return list(_coarse_mesh(run, _FEW_KPOINTS))


def _coarse_mesh(run: "Vasprun", least_share: float) -> Iterator[str]:
    from pymatgen.io.vasp import Kpoints

    mesh = getattr(run, "kpoints", None)
    if mesh is None or mesh.style == Kpoints.supported_modes.Reciprocal:  # A list of points has no density.
        return
    density = _materials_project()["KPOINTS"]["reciprocal_density"]
    wanted = Kpoints.automatic_density_by_vol(run.initial_structure, density).kpts[0]
    if prod(mesh.kpts[0]) < least_share * prod(wanted):
        found, expected = ("x".join(map(str, divisions)) for divisions in (mesh.kpts[0], wanted))
        yield f"the k-point mesh is {found}, against Materials Project's {expected}"


def reference_potentials() -> dict[str, str]:
    """By element, the title of the potential that its energy in `mp-elements` was computed with."""
    entries = json.loads(gzip.decompress(download("mp-elements").read_bytes()))
    return {symbol: entry["parameters"]["potcar_spec"][0]["titel"] for symbol, entry in entries.items()}


def remarks_on_potentials(job: Calculation, references: dict[str, str]) -> Iterator[str]:
    """Later releases of VASP's potentials keep their names. pymatgen accepts them, and so do we."""
    if not job.potentials:
        yield "it does not state its potentials"
    for title in job.potentials:
        reference = references.get(_element_of(title), title)
        if title.split()[2:3] not in ([], reference.split()[2:3]):
            yield f"{title} is another release than Materials Project's {reference}"
