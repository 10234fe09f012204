"""vasprun.xml files as VASP would write them for a folder of inputs."""

import gzip
import json
from pathlib import Path

import numpy as np
from pymatgen.core import Element, Structure
from pymatgen.io.vasp import Incar, Kpoints
from pymatgen.io.vasp.sets import MPRelaxSet

#: The date of every potential here.
DATE = "06Sep2000"
_UNSET = {"AEXX": 0.0, "HFSCREEN": 0.0, "LHFCALC": False, "LDAU": False, "GGA": "--", "LASPH": False, "ISPIN": 1}


def elements_file(folder, monkeypatch, energy_of):
    """Stand in for the `mp-elements` download, with `energy_of(Z)` in eV/atom. Gives its entries."""
    entries = {
        symbol: {
            "energy": 2 * energy_of(Element(symbol).Z),
            "composition": {symbol: 2},
            "parameters": {"potcar_spec": [{"titel": f"PAW_PBE {potential} {DATE}"}]},
        }
        for symbol, potential in MPRelaxSet.CONFIG["POTCAR"].items()
    }
    (path := folder / "elements.json.gz").write_bytes(gzip.compress(json.dumps(entries).encode()))
    for module in ("energies.references", "dft.settings"):
        monkeypatch.setattr(f"screen.{module}.download", lambda _: path)
    return entries


def _tag(name, value):
    values = value if isinstance(value, list) else [value]
    kind = {bool: ' type="logical"', int: ' type="int"', str: ' type="string"'}.get(type(values[0]), "")
    if name in ("LDAUU", "LDAUJ", "MAGMOM", "ENCUT"):
        kind = ""
    text = " ".join("FT"[one] if isinstance(one, bool) else str(one) for one in values)
    element = "v" if isinstance(value, list) else "i"
    return f'<{element}{kind} name="{name}"> {text}</{element}>\n'


def _vectors(name, rows):
    lines = "".join(f"<v>{' '.join(f'{x:16.8f}' for x in row)} </v>\n" for row in rows)
    return f'<varray name="{name}">\n{lines}</varray>\n'


def _structure(structure, name=None):
    crystal = f"<crystal>\n{_vectors('basis', structure.lattice.matrix)}</crystal>\n"
    opening = f'<structure name="{name}">' if name else "<structure>"
    return f"{opening}\n{crystal}{_vectors('positions', structure.frac_coords)}</structure>\n"


def _energies(free, at_zero):
    names = {"e_fr_energy": free, "e_wo_entrp": 2 * at_zero - free, "e_0_energy": at_zero}
    return "<energy>" + "".join(f'<i name="{name}">{value:.8f}</i>' for name, value in names.items()) + "</energy>\n"


def _step(structure, energy, n_electronic):
    """VASP 5 puts the entropy term where an ionic step's energy at zero smearing should be."""
    loop = f"<scstep>{_energies(energy - 0.05, energy)}</scstep>\n" * n_electronic
    forces = _vectors("forces", np.zeros((len(structure), 3)))
    return f"<calculation>\n{loop}{_structure(structure)}{forces}{_energies(energy - 0.05, -0.1)}</calculation>\n"


def finish(folder, e_total, last=None, n_ionic=2, n_electronic=3, potentials=None, mesh=None, **tags):
    """Write the vasprun.xml of a job that ends at `e_total` eV/atom. Keywords replace tags of its INCAR."""
    folder = Path(folder)
    first = Structure.from_file(folder / "POSCAR")
    last = last or first
    incar = {
        name: value for name, value in (dict(Incar.from_file(folder / "INCAR")) | tags).items() if value is not None
    }
    parameters = {"ENMAX" if name == "ENCUT" else name: value for name, value in (_UNSET | incar).items()}
    names = (folder / "POTCAR.spec").read_text().split()
    titles = [(potentials or {}).get(name, f"PAW_PBE {name} {DATE}") for name in names]
    atoms = "".join(f"<rc><c>{site.specie.symbol:2}</c><c>1</c></rc>" for site in first)
    kinds = "".join(f"<rc><c>1</c><c>X</c><c>1.0</c><c>1.0</c><c>  {title}  </c></rc>" for title in titles)
    divisions = _tag("divisions", mesh or list(map(int, Kpoints.from_file(folder / "KPOINTS").kpts[0])))
    energy = e_total * len(last)
    parts = [
        '<?xml version="1.0" encoding="ISO-8859-1"?>\n<modeling>\n<generator>\n',
        *map(_tag, ("program", "version", "date", "time"), ("vasp", "5.4.4", "2020 01 01", "12:00:00")),
        "</generator>\n<incar>\n",
        *map(_tag, incar, incar.values()),
        f'</incar>\n<kpoints><generation param="Gamma">{divisions}</generation></kpoints>\n<parameters>\n',
        *map(_tag, parameters, parameters.values()),
        f'</parameters>\n<atominfo><array name="atoms"><set>{atoms}</set></array>',
        f'<array name="atomtypes"><set>{kinds}</set></array></atominfo>\n',
        _structure(first, "initialpos"),
        _step(first, energy + 1, 3) * (n_ionic - 1),
        _step(last, energy, n_electronic),
        _structure(last, "finalpos"),
        "</modeling>\n",
    ]
    (folder / "vasprun.xml").write_text("".join(parts))
    return folder / "vasprun.xml"
