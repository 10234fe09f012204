import numpy as np
import polars as pl
import pytest
from helpers import native, random_cells
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from benchmarks.peers import voro_volumes
from featurize import featurize, read_crystals, tessellate
from featurize.crystals.arrays import row_of_each
from featurize.crystals.status import Status
from featurize.voronoi import tessellation

SALT = 4 * np.eye(3), [55, 17], [[0, 0, 0], [0.5, 0.5, 0.5]]


def cells(lattice, frac_coords):
    faces = tessellate(read_crystals(native((lattice, [6] * len(frac_coords), frac_coords))))
    return faces, np.bincount(row_of_each(faces.offsets), faces.area * faces.length / 6)


def test_bcc_is_a_truncated_octahedron():
    faces, _ = cells(1.5 * (1 - 2 * np.eye(3)), [[0, 0, 0]])
    assert np.sort(faces.area) == pytest.approx([9 / 8] * 6 + [27 * 3**0.5 / 16] * 8)


@settings(max_examples=400)
@given(random_cells())
def test_cells_are_closed_and_fill_space(cell):
    faces, volumes = cells(cell[0], cell[2])
    assume(faces.status[0] != Status.OVERLAPPING_SITES)
    assert faces.status[0] == Status.OK
    assert volumes.sum() == pytest.approx(abs(np.linalg.det(cell[0])), rel=1e-7)
    outflow = np.add.reduceat(faces.area[:, None] * faces.direction, faces.offsets[:-1])
    assert np.abs(outflow).max() < 1e-4


@pytest.mark.parametrize("vacuum", [0, 40])
def test_volumes_agree_with_voro_on_a_large_cell_and_a_slab(vacuum):
    rng = np.random.default_rng(0)
    points = (np.indices((9, 9, 9)).reshape(3, -1).T + rng.uniform(0.2, 0.8, (729, 3))) / 9
    lattice = np.array([[22, 0, 0], [4, 22, 0], [0, 0, 22.0 + vacuum]])
    points[:, 2] *= 22 / (22 + vacuum)
    assert cells(lattice, points)[1] == pytest.approx(voro_volumes(lattice, points), rel=1e-4)


def test_buffers_grow_for_a_cell_of_hundreds_of_faces():
    turns, heights = np.arange(600) * np.pi * (3 - 5**0.5), np.linspace(-1, 1, 602)[1:-1]
    cage = np.column_stack([np.sqrt(1 - heights**2) * f(turns) for f in (np.cos, np.sin)] + [heights])
    faces, volumes = cells(60 * np.eye(3), np.vstack([[0, 0, 0], cage / 6]))
    assert faces.offsets[1] == 600
    assert volumes.sum() == pytest.approx(60**3)


@given(random_cells(), st.lists(st.sampled_from([0.05, 0.3, 1.0, 1.7, 900.0, 1e4]), min_size=2, max_size=5))
def test_enlargements_of_the_row_before_get_the_cells_that_they_would_get_alone(cell, factors):
    rows = [(factor * cell[0], np.roll(cell[1], i), cell[2]) for i, factor in enumerate(factors)]
    rows.append((rows[-1][0] * [1, 1, 1.001], *rows[-1][1:]))
    together, alone = featurize(native(*rows, SALT)), pl.concat(featurize(native(SALT, row))[1:] for row in rows)
    assert_frame_equal(together[:-1].drop("material_id"), alone.drop("material_id"), rel_tol=1e-4, abs_tol=1e-4)


def test_shared_cells_outgrow_their_buffer(monkeypatch):
    allocate = tessellation._face_arrays
    monkeypatch.setattr(tessellation, "_face_arrays", lambda n: allocate(min(n, 50)))
    faces = tessellate(read_crystals(native(*[(edge * np.eye(3), *SALT[1:]) for edge in range(3, 12)])))
    assert (faces.area * faces.length).sum() / 6 == pytest.approx(sum(edge**3 for edge in range(3, 12)))


def test_skew_is_judged_after_reduction():
    sheared = np.array([[1, 0, 0], [5000, 1, 0], [-300, 70, 1]]) @ (3.0 * np.eye(3))
    assert np.sort(cells(sheared, [[0.1, 0.2, 0.3]])[0].area)[-6:] == pytest.approx([9] * 6)


@pytest.mark.parametrize(
    ("lattice", "coords", "status"),
    [
        (np.zeros((3, 3)), [[0, 0, 0]], Status.DEGENERATE_CELL),
        ([[3, 0, 0], [0, 3, 0], [3, 3, 0]], [[0, 0, 0]], Status.DEGENERATE_CELL),
        (np.diag([3, 3, 1e7]), [[0, 0, 0]], Status.DEGENERATE_CELL),
        (1e200 * np.eye(3), [[0, 0, 0]], Status.DEGENERATE_CELL),
        (4 * np.eye(3), [[0, 0, 0], [1, 1, 1]], Status.OVERLAPPING_SITES),
        (4 * np.eye(3), [[0.02, 0, 0], [0.98, 0, 0]], Status.OVERLAPPING_SITES),
        (4 * np.eye(3), [[np.nan, 0, 0]], Status.UNREADABLE),
        (400 * np.eye(3), np.random.default_rng(0).random((10_001, 3)), Status.TOO_MANY_SITES),
    ],
)
def test_bad_geometry_gets_a_status(lattice, coords, status):
    faces, _ = cells(np.array(lattice, float), np.array(coords, float))
    assert (faces.status[0], len(faces.area)) == (status, 0)
