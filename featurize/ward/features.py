"""All 271 features, from one tessellation."""

import numpy as np

from featurize.crystals.arrays import Floats
from featurize.crystals.batch import Crystals
from featurize.voronoi import Tessellation
from featurize.ward import composition_features, ordering, structure_features

_ORDERING_AT = structure_features.LABELS.index("max packing efficiency")
FEATURE_LABELS: list[str] = [
    *structure_features.LABELS[:_ORDERING_AT],
    *ordering.LABELS,
    *structure_features.LABELS[_ORDERING_AT:],
    *composition_features.LABELS,
]


def ward_features(crystals: Crystals, faces: Tessellation) -> Floats:
    """A (rows, 271) float32 array under `FEATURE_LABELS`; NaN for a crystal that has no cells."""
    by_cell = structure_features.structure_features(crystals, faces)
    families = (
        by_cell[:, :_ORDERING_AT],
        ordering.ordering_parameters(crystals, faces),
        by_cell[:, _ORDERING_AT:],
        composition_features.composition_features(crystals.compositions),
    )
    features = np.concatenate(families, axis=1, dtype=np.float32)
    features[faces.status != 0] = np.nan
    return features
