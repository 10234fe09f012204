import json
import socket
import time

import numpy as np
import polars as pl
from hypothesis import strategies as st
from pymatgen.core import Structure
from scipy.spatial.transform import Rotation


def native(*rows):
    """A frame from (lattice, species, frac_coords) triples."""
    columns = zip(*rows, strict=True)
    names = ("lattice", "species", "frac_coords")
    return pl.DataFrame(
        {n: [np.ravel(x).tolist() for x in c] for n, c in zip(names, columns, strict=True)}, strict=False
    )


def disguised(structure, seed, scale=1.0):
    """The same crystal: rotated, mirrored, shifted, unwrapped, reordered, in a sheared supercell."""
    rng = np.random.default_rng(seed)
    cell = structure * [[2, 1, 0], [0, 1, 3], [0, 0, 1]]
    order = rng.permutation(len(cell))
    lattice = -scale * cell.lattice.matrix @ Rotation.random(rng=rng).as_matrix()
    coords = cell.frac_coords + rng.random(3) + rng.integers(-3, 4, (len(cell), 3))
    return Structure(lattice, np.array(cell.atomic_numbers)[order], coords[order])


@st.composite
def random_cells(draw):
    """Cells on a coarse grid, so full of degenerate vertices, with noise of any size."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    n_sites, noise = (draw(st.integers(1, 12)), draw(st.sampled_from([0, 1e-13, 1e-10, 1e-9, 1e-7, 1e-2])))
    edges = [draw(st.sampled_from([4.0, 4.0, 6.0, 30.0])) for _ in range(3)]
    lattice = np.diag(edges) + np.tril(rng.integers(-3, 4, (3, 3)), -1) * draw(st.sampled_from([0, 2.0, 20.0]))
    grid = np.array(np.unravel_index(rng.choice(64, n_sites, replace=False), (4, 4, 4))).T / 4
    return lattice, rng.choice([8, 22, 38], n_sites), grid + rng.normal(0, noise, grid.shape)


def wait_for(condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.02)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def write_small_network(path, **changes):
    """A Nequix file with random weights: three layers of `8x0e + 4x1o + 2x2e + 2x3o`, for hydrogen to bismuth."""
    config = {
        "atomic_numbers": list(range(1, 84)),
        "hidden_irreps": "8x0e + 4x1o + 2x2e + 2x3o",
        "lmax": 3,
        "cutoff": 4.5,
        "n_layers": 3,
        "radial_basis_size": 4,
        "radial_mlp_size": 8,
        "radial_mlp_layers": 1,
        "radial_polynomial_p": 6.0,
        "mlp_init_scale": 4.0,
        "index_weights": False,
        "layer_norm": True,
        "shift": -0.5,
        "scale": 0.1,
        "avg_n_neighbors": 2.0,
    } | changes
    first = [(4, 8), (8, 332), (83, 83), (83, 16), (83, 4), (83, 2), (83, 2), (83, 16), 16, 4, 2, 2]
    before = [(8, 8), (4, 4), (2, 2), (2, 2)]
    middle = [(4, 8), (8, 82), *before, (16, 16), (22, 4), (24, 2), (20, 2), (8, 16), *before[1:], 16, 4, 2, 2]
    last = [(4, 8), (8, 16), *before, (16, 8), (8, 8), 8]
    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        file.write(json.dumps(config).encode() + b"\n")
        np.save(file, np.zeros(83, np.float32))
        for shape in (*first, *middle, *last, (8, 1)):
            np.save(file, rng.normal(size=shape).astype(np.float32))
    return path
