"""The force field as an ASE calculator."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from ase import Atoms
from ase.calculators.calculator import Calculator as AseCalculator
from ase.calculators.calculator import all_changes
from ase.cell import Cell
from ase.stress import full_3x3_to_voigt_6_stress

from featurize.crystals.batch import Crystals
from featurize.errors import InputError
from featurize.options import check_choice
from featurize.symmetry.operations import find_symmetry
from featurize.symmetry.primitive import primitive_cells
from screen.downloads import DEFAULT_POTENTIAL
from screen.relaxation.force_field import Backend, ForceField
from screen.relaxation.potential.cells import make_cells, split_rows
from screen.relaxation.potential.nequix import load_nequix

#: Å. Symmetry this exact moves no force by more than float32's rounding.
_EXACT = 1e-6
_MIN_VOLUME = 0.5  # Å³ an atom


class Calculator(AseCalculator):
    """Energy, forces and stress for ASE, from the evaluator that `screen.relax` uses.

    The energy is the force field's total, with no MP2020 correction. Along an axis that is not periodic
    the atoms see no images, and only a cell with three edges has a stress.

    Args:
        potential: `nequix-oam`, which is downloaded on first use, or a Nequix `.nqx` file.
        backend: `numba` for the processor, or `jax` for JAX's devices.
    """

    implemented_properties: ClassVar[list[str]] = ["energy", "free_energy", "forces", "stress"]  # type: ignore[misc]

    def __init__(self, potential: str | Path = DEFAULT_POTENTIAL, backend: Backend = "numba"):
        check_choice("backend", backend, Backend)
        super().__init__()
        self._force_field = ForceField(load_nequix(potential), backend)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = tuple(all_changes),
    ) -> None:
        """Fill `results`. ASE calls this when the atoms have changed."""
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        crystal = self._as_crystal(self.atoms)
        primitive = primitive_cells(crystal, _EXACT)
        cells = make_cells(find_symmetry(primitive.crystals, _EXACT))
        ((graph, _),) = self._force_field.evaluate(cells, np.array([0]))
        if graph is None:
            raise InputError(f"{self.atoms.symbols.formula}: too large for the memory")

        by_position, (by_strain,) = split_rows(cells, cells.gradient)
        n_cells = len(crystal.species) / len(cells.species)
        energy = float(cells.energy[0] * n_cells)
        self.results = {"energy": energy, "free_energy": energy, "forces": -by_position[primitive.site_of]}
        if self.atoms.cell.rank == 3:
            self.results["stress"] = full_3x3_to_voigt_6_stress(by_strain * n_cells / self.atoms.get_volume())

    def _as_crystal(self, atoms: Atoms) -> Crystals:
        """A periodic cell with the same neighbours: an open axis becomes one that is too long to reach across."""
        nequix = self._force_field.nequix
        lacking = {atom.symbol for atom in atoms if nequix.index_of[atom.number] < 0}
        if lacking or not len(atoms):
            raise InputError(f"{nequix.name} lacks {', '.join(sorted(lacking))}" if lacking else "there are no atoms")
        if not (np.isfinite(atoms.positions).all() and np.isfinite(atoms.cell.array).all()):
            raise InputError(f"{atoms.symbols.formula}: a position or the cell is not a finite number")
        lattice = Cell(atoms.cell.array * atoms.pbc[:, None]).complete().array
        lattice[~atoms.pbc] *= np.linalg.norm(np.ptp(atoms.positions, axis=0)) + 2 * nequix.cutoff
        if (atoms.pbc & ~atoms.cell.mask()).any() or not abs(np.linalg.det(lattice)) > _MIN_VOLUME * len(atoms):
            raise InputError(f"{atoms.symbols.formula}: the cell is missing, flat or collapsed")
        frac_coords = atoms.positions @ np.linalg.inv(lattice)
        return Crystals(lattice[None], atoms.numbers, frac_coords, np.array([0, len(atoms)]), np.zeros(1))
