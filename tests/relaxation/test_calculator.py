"""Energies, forces and stresses, against Nequix's own code and against finite differences."""

import json

import numpy as np
import polars as pl
import pytest
from ase import Atoms
from ase.build import bulk, fcc111, molecule
from ase.calculators.fd import calculate_numerical_forces, calculate_numerical_stress
from helpers import disguised, write_small_network
from hypothesis import given, settings
from hypothesis import strategies as st

import screen
from benchmarks.ase_peer import ase_atoms
from featurize import InputError


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_small_network(tmp_path_factory.mktemp("potential") / "small.nqx", scale=1.0)


@pytest.fixture(scope="module")
def calculator(small):
    return screen.Calculator(small)


@pytest.fixture(scope="module")
def cells(candidates):
    """Each prototype with all its symmetry and with none."""
    atoms = ase_atoms(candidates.with_row_index())
    by_shape = {(len(one), index % 3 == 0): one for index, one in enumerate(atoms)}
    return list(by_shape.values())


def results(atoms, calculator):
    atoms = atoms.copy()
    atoms.calc = calculator
    return atoms.get_potential_energy() / len(atoms), atoms.get_forces(), atoms.get_stress()


def oracle(path):
    """Nequix's calculator, with one padded shape so that it compiles once."""
    nequix = pytest.importorskip("nequix.calculator")
    jraph = pytest.importorskip("jraph")

    class OneShape(nequix.NequixCalculator):
        def _pad_graph_jax(self, graph, numbers_changed=False):
            return jraph.pad_with_graphs(graph, n_node=16, n_edge=1280, n_graph=2)

    return OneShape(model_path=path, use_kernel=False)


def assert_agree(cells, first, second, energy, force, stress):
    for atoms in cells:
        found, expected = results(atoms, first), results(atoms, second)
        for ours, theirs, tolerance in zip(found, expected, (energy, force, stress), strict=True):
            assert ours == pytest.approx(theirs, abs=tolerance)


@pytest.mark.slow
def test_the_published_network_agrees_with_its_own_calculator(nequix, data):
    frame = pl.read_parquet(data / "mp.parquet", n_rows=3000).filter(pl.col("species").list.len() <= 10)
    cells = ase_atoms(frame.sample(8, seed=0))
    for atoms in cells[:4]:
        atoms.rattle(0.1, seed=0)
    assert_agree(cells, screen.Calculator(), oracle(nequix), energy=2e-4, force=5e-3, stress=5e-4)


def test_a_network_of_another_shape_that_nequix_wrote_agrees_too(cells, tmp_path):
    model = pytest.importorskip("nequix.model")
    import jax

    numbers = sorted({int(z) for atoms in cells for z in atoms.numbers})
    shape = json.loads(write_small_network(tmp_path / "small.nqx").read_bytes().partition(b"\n")[0])
    del shape["atomic_numbers"]
    shape |= {"hidden_irreps": "20x0e + 3x1o + 2x2e", "lmax": 2, "n_layers": 2, "scale": 30.0}
    shape |= {"index_weights": True, "layer_norm": False, "radial_mlp_layers": 2}
    network = model.Nequix(jax.random.key(0), len(numbers), atom_energies=np.linspace(-3, 0, len(numbers)), **shape)
    model.save_model(path := tmp_path / "other.nqx", network, shape | {"atomic_numbers": numbers[::-1]})

    ours = screen.Calculator(path)
    assert max(np.abs(results(atoms, ours)[1]).max() for atoms in cells) > 0.05
    assert_agree(cells, ours, oracle(path), energy=1e-4, force=1e-3, stress=1e-4)


def test_the_accelerators_network_agrees_with_the_processors(cells, small, calculator):
    assert_agree(cells, screen.Calculator(small, backend="jax"), calculator, energy=1e-5, force=1e-4, stress=1e-5)


def test_forces_and_stress_are_the_energys_derivatives(cells, calculator):
    for atoms in (one.copy() for one in cells if len(one) <= 6):
        _, forces, stress = results(atoms, calculator)
        atoms.calc = calculator
        assert calculate_numerical_forces(atoms, 5e-3) == pytest.approx(forces, abs=2e-3, rel=2e-3)
        assert calculate_numerical_stress(atoms, 1e-3) == pytest.approx(stress, abs=2e-4, rel=2e-3)


@settings(max_examples=20)
@given(st.integers(0, 10**6))
def test_rotation_order_and_supercell_change_nothing(structures, calculator, seed):
    structure = structures[seed % len(structures)]
    energy, forces, stress = results(structure.to_ase_atoms(), calculator)
    other = results(disguised(structure, seed).to_ase_atoms(), calculator)
    assert other[0] == pytest.approx(energy, abs=1e-5)
    assert np.sort(np.linalg.norm(other[1], axis=1))[::2] == pytest.approx(
        np.sort(np.linalg.norm(forces, axis=1)), abs=1e-4
    )
    assert other[2][:3].sum() == pytest.approx(stress[:3].sum(), abs=1e-5)


def test_a_cell_with_more_pairs_than_are_held_at_once_is_the_sum_of_its_parts(calculator):
    unit = bulk("NaCl", "rocksalt", 5.0, cubic=True)
    unit.rattle(0.1, seed=0)
    energy, forces, _ = results(unit, calculator)
    large = unit * (4, 3, 3)
    large.rattle(2e-6, seed=1)  # enough to hide the translations
    found = results(large, calculator)
    assert found[0] == pytest.approx(energy, abs=1e-5)
    assert found[1] == pytest.approx(np.tile(forces, (36, 1)), abs=1e-3)


@pytest.mark.parametrize("atoms", [molecule("CH3OH"), fcc111("Pt", (1, 1, 3)), Atoms("Fe")], ids=len)
def test_an_open_axis_has_no_images(atoms, calculator):
    boxed = atoms.copy()
    boxed.center(vacuum=10, axis=np.flatnonzero(~atoms.pbc))
    boxed.pbc = True
    atoms.calc = calculator
    energy, forces, _ = results(boxed, calculator)
    assert atoms.get_potential_energy() / len(atoms) == pytest.approx(energy, abs=1e-5)
    assert atoms.get_forces() == pytest.approx(forces, abs=1e-4)


@pytest.mark.parametrize(
    ("atoms", "cause"),
    [
        (bulk("Th"), "lacks Th"),
        (Atoms("Fe", pbc=True), "missing, flat or collapsed"),
        (Atoms("Fe", cell=[3, 3, 1e-4], pbc=True), "missing, flat or collapsed"),
        (Atoms("Fe", [[np.nan, 0, 0]]), "not a finite number"),
        (Atoms(), "no atoms"),
    ],
)
def test_atoms_that_cannot_be_evaluated_are_refused(atoms, cause, calculator):
    with pytest.raises(InputError, match=cause):
        calculator.get_potential_energy(atoms)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[: len(data) // 2], "not a Nequix"),
        (lambda data: data + data.partition(b"\n")[2], "more weights"),
        (lambda data: data.replace(b'"cutoff"', b'"radius"'), "lacks 'cutoff'"),
        (lambda data: data.replace(b"4x1o", b"4x1e"), "0e, 1o, 2e and 3o"),
        (lambda data: data.replace(b"'<f4'", b"'|O' "), "allow_pickle"),
        (lambda data: b"PK\x03\x04" + data, "not a Nequix"),
    ],
)
def test_a_file_that_is_no_network_is_refused_by_name(damage, cause, small, tmp_path):
    (path := tmp_path / "broken.nqx").write_bytes(damage(small.read_bytes()))
    with pytest.raises(InputError, match=f"broken.nqx: .*{cause}"):
        screen.Calculator(path)
