"""How a data set's rows are kept on disk. Both stores have the same methods."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from featurize.crystals.arrays import Floats, Ints, offsets_of
from featurize.crystals.batch import Crystals
from featurize.crystals.chunk import Chunk
from featurize.graphs.encoding import Inputs, Reads, encode_crystals
from featurize.graphs.site_graph import SiteGraphs

#: Edges are most of a graph, and are kept as 16-bit multiples of this. No feature of theirs reaches 16.
_EDGE_STEP = np.float32(2**-11)
_GRAPH_ARRAYS = SiteGraphs._fields[2:]


@dataclass(frozen=True)
class FeatureStore:
    """Rows kept as the network reads them."""

    features: Floats

    @staticmethod
    def to_keep(chunk: Chunk, inputs: Any, rows: Ints) -> dict[str, Floats]:
        """The arrays that hold these rows of an encoded chunk."""
        return {"features": inputs[rows]}

    @classmethod
    def from_kept(cls, arrays: dict[str, Floats]) -> Self:
        """From those arrays of all chunks."""
        return cls(arrays["features"])

    def inputs(self, rows: Ints, reads: Reads) -> Inputs:
        """What the network reads for these rows."""
        return self.drawn(rows)

    def drawn(self, rows: Ints) -> Inputs:
        """The same for training, where speed counts for more than the last digits."""
        return np.asarray(self.features[rows])

    def content(self) -> tuple[Floats, ...]:
        """The arrays that tell one data set from another."""
        return (self.features,)


@dataclass(frozen=True)
class CrystalStore:
    """Rows kept as crystals, which training may alter, and as their graphs with the edges rounded."""

    crystals: Crystals
    graphs: SiteGraphs

    @staticmethod
    def to_keep(chunk: Chunk, inputs: Any, rows: Ints) -> dict[str, Floats]:
        assert chunk.crystals is not None
        crystals = chunk.crystals.take(rows)
        graphs = inputs._replace(edges=np.rint(inputs.edges / _EDGE_STEP).astype(np.int16)).take(rows)
        return (
            {name: getattr(crystals, name) for name in ("lattice", "species", "frac_coords", "n_sites")}
            | {name: getattr(graphs, name) for name in _GRAPH_ARRAYS}
            | {"n_nodes": np.diff(graphs.node_offsets), "n_edges": np.diff(graphs.edge_offsets)}
        )

    @classmethod
    def from_kept(cls, arrays: dict[str, Floats]) -> Self:
        sites, nodes, edges = (offsets_of(arrays[name]) for name in ("n_sites", "n_nodes", "n_edges"))
        status = np.zeros(len(sites) - 1, np.uint8)
        crystals = Crystals(arrays["lattice"], arrays["species"], arrays["frac_coords"], sites, status)
        return cls(crystals, SiteGraphs(nodes, edges, *(np.asarray(arrays[name]) for name in _GRAPH_ARRAYS)))

    def inputs(self, rows: Ints, reads: Reads) -> Inputs:
        return encode_crystals(self.crystals.take(rows), reads).inputs

    def drawn(self, rows: Ints) -> SiteGraphs:
        graphs = self.graphs.take(rows)
        return graphs._replace(edges=graphs.edges * _EDGE_STEP)

    def content(self) -> tuple[Floats, ...]:
        return self.crystals.lattice, self.crystals.species, self.crystals.frac_coords
