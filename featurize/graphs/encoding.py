"""A chunk's rows as the inputs of one kind of network.

Stored models depend on every number of their encoding, so a released encoding never changes.
A better one is registered beside it in `ENCODINGS`, under a new name and the next version.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.chunk import Chunk
from featurize.crystals.compositions import Compositions
from featurize.errors import InputError
from featurize.graphs.distortion import is_distorted
from featurize.graphs.site_environment import FINGERPRINT_WIDTH, describe_sites
from featurize.graphs.site_graph import EDGE_WIDTH, MOMENTS_WIDTH, NODE_WIDTH, SiteGraphs, site_graphs
from featurize.graphs.vacuum import has_vacuum
from featurize.io.tables.columns import listed
from featurize.options import option
from featurize.voronoi import tessellate
from featurize.ward.composition_features import LABELS as COMPOSITION_LABELS
from featurize.ward.composition_features import composition_features
from featurize.ward.features import FEATURE_LABELS, ward_features

#: An encoding's name: the 271 features, the 145 of them that need no structure, or site graphs without
#: and with moments.
Reads = Literal["ward", "composition", "sites", "sites-2"]
#: What a network is given: a row of features for each crystal, or a graph.
Inputs = Floats | SiteGraphs
#: Sites tessellated at a time: their faces stay in the processor's cache until they are used.
PIECE = 4096


@dataclass(frozen=True)
class Encoding:
    """One way to turn crystals into a network's inputs."""

    version: int
    width: int  #: of a row of features, or of a node
    edge_width: int = 0
    #: takes crystals, their tessellation and, if `needs_environments`, their sites' environments
    from_cells: Callable[..., Inputs] | None = None
    needs_environments: bool = False
    from_compositions: Callable[[Compositions], Floats] | None = None
    feature_columns: slice | None = None  #: its columns among the 271, if a feature file holds it
    concat: Callable[[Sequence[Any]], Inputs] = np.concatenate


ENCODINGS: dict[Reads, Encoding] = {
    "ward": Encoding(
        version=1,
        width=len(FEATURE_LABELS),
        from_cells=lambda crystals, faces, _: ward_features(crystals, faces),
        feature_columns=slice(None),
    ),
    "composition": Encoding(
        version=1,
        width=len(COMPOSITION_LABELS),
        from_compositions=composition_features,
        feature_columns=slice(-len(COMPOSITION_LABELS), None),
    ),
    "sites": Encoding(
        version=1,
        width=NODE_WIDTH,
        edge_width=EDGE_WIDTH,
        from_cells=site_graphs,
        needs_environments=True,
        concat=SiteGraphs.concat,
    ),
    "sites-2": Encoding(
        version=2,
        width=NODE_WIDTH,
        edge_width=EDGE_WIDTH + MOMENTS_WIDTH,
        from_cells=partial(site_graphs, moments=True),
        needs_environments=True,
        concat=SiteGraphs.concat,
    ),
}


class Encoded(NamedTuple):
    """A network's inputs for each row, and what the tessellation found on the way."""

    inputs: Inputs
    status: Ints
    vacuum: Bools  #: see `has_vacuum`
    distorted: Bools  #: see `is_distorted`; found only together with the fingerprint
    fingerprint: Floats  #: see `Environments`; NaN where nothing was tessellated


def encode(chunk: Chunk, reads: Reads, fingerprints: bool = False) -> Encoded:
    """Featurize a chunk for one kind of network. Site graphs bring fingerprints unasked."""
    encoding = ENCODINGS[reads]
    if chunk.crystals is not None and encoding.from_cells:
        return encode_crystals(chunk.crystals, reads, fingerprints)
    if chunk.features is not None and encoding.feature_columns:
        return _without_cells(chunk.features[:, encoding.feature_columns], chunk.status)
    if encoding.from_compositions:
        return _without_cells(encoding.from_compositions(chunk.compositions), chunk.status)
    if chunk.features is not None:
        raise InputError(f"{chunk.origin}: this model reads structures; features suit IRNet (irnet-mp)")
    raise InputError(
        f"{chunk.origin}: found formulas but no structures among {listed(chunk.header)}. Name the column with "
        f"{option('structure_column')}, or use a model of composition alone ({option('arch', 'irnet17-composition')})."
    )


def encode_crystals(crystals: Crystals, reads: Reads, fingerprints: bool = False) -> Encoded:
    """Featurize crystals, tessellating them piece by piece if the encoding needs their cells."""
    encoding = ENCODINGS[reads]
    if encoding.from_compositions:
        return _without_cells(encoding.from_compositions(crystals.compositions), crystals.status)
    pieces = [_encode_piece(piece, encoding, fingerprints) for piece in crystals.pieces(PIECE)]
    inputs, *findings = zip(*pieces, strict=True)
    return Encoded(encoding.concat(inputs), *map(np.concatenate, findings))


def _encode_piece(piece: Crystals, encoding: Encoding, fingerprints: bool) -> Encoded:
    assert encoding.from_cells is not None
    faces = tessellate(piece)
    environments = describe_sites(piece, faces) if fingerprints or encoding.needs_environments else None
    inputs = encoding.from_cells(piece, faces, environments)
    encoded = _without_cells(inputs, faces.status)._replace(vacuum=has_vacuum(piece, faces))
    if environments is None:
        return encoded
    return encoded._replace(distorted=is_distorted(piece, faces, environments), fingerprint=environments.fingerprint)


def _without_cells(inputs: Inputs, status: Ints) -> Encoded:
    nowhere = np.zeros(len(status), bool)
    return Encoded(inputs, status, nowhere, nowhere, np.full((len(status), FINGERPRINT_WIDTH), np.nan, np.float32))
