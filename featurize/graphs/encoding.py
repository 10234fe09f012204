"""A chunk's rows as the inputs of one kind of network."""

from typing import Literal, NamedTuple

import numpy as np

from featurize.crystals.arrays import Floats, Ints
from featurize.crystals.batch import Crystals
from featurize.crystals.chunk import Chunk
from featurize.errors import InputError
from featurize.graphs.site_environment import FINGERPRINT_WIDTH, describe_sites
from featurize.graphs.site_graph import SiteGraphs, site_graphs
from featurize.io.tables.columns import listed
from featurize.voronoi import Tessellation, tessellate
from featurize.ward.composition_features import LABELS as COMPOSITION_LABELS
from featurize.ward.composition_features import composition_features
from featurize.ward.features import ward_features

#: What a network reads: the 271 features, the 145 of them that need no structure, or site graphs.
Reads = Literal["ward", "composition", "sites"]
#: Sites tessellated at a time: their faces stay in the processor's cache until they are used.
PIECE = 4096


class Encoded(NamedTuple):
    """A network's inputs for each row, and what the tessellation found on the way (or else NaN)."""

    inputs: Floats | SiteGraphs
    status: Ints
    gaps: Floats  #: (rows, 2): the shortest and longest distance across a face, Å
    fingerprint: Floats  #: see `Environments`


def encode(chunk: Chunk, reads: Reads, fingerprints: bool = False) -> Encoded:
    """Featurize a chunk for one kind of network. Site graphs bring fingerprints unasked."""
    unknown = np.full((len(chunk), 2), np.nan), _no_fingerprints(len(chunk))
    if chunk.crystals is not None and reads != "composition":
        return encode_crystals(chunk.crystals, reads, fingerprints)
    if chunk.features is not None and reads != "sites":
        first = 0 if reads == "ward" else -len(COMPOSITION_LABELS)
        return Encoded(chunk.features[:, first:], chunk.status, *unknown)
    if reads == "composition":
        return Encoded(composition_features(chunk.compositions), chunk.status, *unknown)
    if chunk.features is not None:
        raise InputError(f"{chunk.origin}: this model reads structures; features suit IRNet (irnet-mp)")
    raise InputError(
        f"{chunk.origin}: found formulas but no structures among {listed(chunk.header)}. Name the column with "
        "--structure-column, or use a model of composition alone (--arch irnet17-composition)."
    )


def encode_crystals(crystals: Crystals, reads: Reads, fingerprints: bool = False) -> Encoded:
    """Tessellate piece by piece, and make the 271 features or the site graphs of each."""
    parts = []
    for piece in crystals.pieces(PIECE):
        faces = tessellate(piece)
        environments = describe_sites(piece, faces) if fingerprints or reads == "sites" else None
        inputs = (
            site_graphs(piece, faces, environments)
            if environments and reads == "sites"
            else ward_features(piece, faces)
        )
        parts.append(
            (
                inputs,
                faces.status,
                _gaps(piece, faces),
                environments.fingerprint if environments else _no_fingerprints(len(piece)),
            )
        )
    first, *rest = zip(*parts, strict=True)
    return Encoded(SiteGraphs.concat(first) if reads == "sites" else np.concatenate(first), *map(np.concatenate, rest))


def _no_fingerprints(n_rows: int) -> Floats:
    return np.full((n_rows, FINGERPRINT_WIDTH), np.nan, np.float32)


def _gaps(crystals: Crystals, faces: Tessellation) -> Floats:
    gaps, good = np.full((len(crystals), 2), np.nan), faces.status == 0
    starts = faces.offsets[crystals.offsets[:-1][good]]
    gaps[good, 0] = np.minimum.reduceat(faces.length, starts)
    gaps[good, 1] = np.maximum.reduceat(faces.length, starts)
    return gaps
