"""The CPU stages, each on one core, beside matminer, Voro++ and pymatgen."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition

from benchmarks.peers import matminer_features, pymatgen_structures, voro_volumes, ward_featurizer
from benchmarks.timing import Rate, once, timed
from featurize import featurize, read_crystals, reduced_formulas, tessellate
from featurize.crystals.elements import SYMBOLS
from featurize.graphs.encoding import PIECE, encode_crystals
from featurize.graphs.site_environment import describe_sites
from featurize.graphs.site_graph import site_graphs
from featurize.io.output import write_table
from featurize.ward.composition_features import composition_features
from featurize.ward.ordering import ordering_parameters
from featurize.ward.structure_features import structure_features
from screen import load_hull


def matminer_rate(sample: pl.DataFrame) -> float:
    """One featurizer for all families, structure by structure, in this process."""
    structures, featurizer = pymatgen_structures(sample), ward_featurizer()
    matminer_features(structures[:1], featurizer)
    return len(structures) / once(lambda: matminer_features(structures, featurizer))


def stage_rates(section: str, sample: pl.DataFrame, matminer: float, scratch: Path) -> Iterator[Rate]:
    """Each stage on the same rows, in the pieces that the pipeline uses."""
    sample.write_parquet(path := scratch / "sample.parquet")
    crystals, n, hull = read_crystals(path), len(sample), load_hull()
    # Rattled by 0.02 Å, so that no sites are equivalent.
    shifts = np.random.default_rng(0).normal(0, 0.02, crystals.frac_coords.shape)
    inverse = np.repeat(np.linalg.inv(crystals.lattice), crystals.n_sites, axis=0)
    rattled = replace(crystals, frac_coords=crystals.frac_coords + np.einsum("si,sij->sj", shifts, inverse))
    cells = list(zip(rattled.lattice, np.split(rattled.frac_coords, rattled.offsets[1:-1]), strict=True))[:500]
    voro = (
        rattled.offsets[len(cells)]
        / timed(lambda: [voro_volumes(*cell) for cell in cells], 1)
        / crystals.n_sites.mean()
    )
    pieces = [(piece, tessellate(piece)) for piece in crystals.pieces(PIECE)]
    features = featurize(sample)

    def each(function):
        return lambda: all(function(*pair) is not None for pair in pieces)

    stages = {
        "reading": (lambda: read_crystals(path), None, None),
        "tessellation, rattled": (lambda: all(map(tessellate, rattled.pieces(PIECE))), "Voro++", voro),
        "cell statistics (123)": (each(structure_features), None, None),
        "ordering parameters (3)": (each(ordering_parameters), None, None),
        "composition features (145)": (each(lambda c, _: composition_features(c.compositions)), None, None),
        "site graphs": (each(lambda c, f: site_graphs(c, f, describe_sites(c, f))), None, None),
        "tessellation and all 271": (lambda: encode_crystals(crystals, "ward"), "matminer", matminer),
        "hull": (lambda: hull.energy(crystals.compositions), "pymatgen, built", _pymatgen_rate(hull, crystals)),
        "writing features": (lambda: write_table([features], scratch / "f.parquet"), None, None),
    }
    for name, (function, peer, peer_rate) in stages.items():
        yield Rate(section, name, n, timed(function), peer, peer_rate)


def _pymatgen_rate(hull, crystals) -> float:
    """Queries on diagrams that are already built. Each is new, since pymatgen caches repeats."""
    seconds, rng, n_systems, n_each = 0.0, np.random.default_rng(0), min(40, len(crystals)), 25
    for row in range(n_systems):
        elements = crystals.compositions.take(np.array([row])).elements
        phases, energies = hull.stable_in(elements)
        compounds = map(Composition, reduced_formulas(phases))
        entries = [PDEntry(c, e * c.num_atoms) for c, e in zip(compounds, energies, strict=True)]
        diagram = PhaseDiagram(entries + [PDEntry(SYMBOLS[z], 0) for z in elements])
        queries = [Composition({SYMBOLS[z]: 0.1 + rng.random() for z in elements}) for _ in range(n_each)]
        seconds += once(lambda d=diagram, q=queries: list(map(d.get_hull_energy_per_atom, q)))
    return n_systems * n_each / seconds
