"""The batch predictor: an energy, its spread and a volume for each row. It knows no hull."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.chunk import Chunk
from featurize.crystals.elements import N_ELEMENTS
from featurize.crystals.status import Status
from featurize.crystals.volumes import estimated_volume
from featurize.errors import InputError
from featurize.graphs.encoding import Encoded, encode
from featurize.graphs.site_graph import SiteGraphs
from train.networks.architectures import Precision
from train.networks.network import Network
from train.prediction.correction import predict_correction
from train.prediction.runner import Runner
from train.prediction.spread import predict_spread
from train.storage.folder import load_model
from train.storage.model import Model

#: An element in fewer training rows than this is flagged.
RARE_ELEMENT_ROWS = 20
#: A cell this many times larger or smaller than the predicted one is flagged.
VOLUME_RATIO = 1.7
#: Two sites that face each other across this many Å, and twice the shortest bond, border a vacuum.
VACUUM_GAP = 9.0


class Prediction(NamedTuple):
    """One entry a row; the numbers are NaN where `status` is not OK."""

    status: Ints
    e_form: Floats
    e_form_std: Floats
    volume: Floats  #: Å³ per atom once relaxed
    flags: dict[str, Bools]


class Predictor:
    """A model on all local devices. Threads may share one; with `one_core`, each keeps to one CPU core."""

    def __init__(self, model: str | Path | Model, precision: Precision = "float32", one_core: bool = False):
        self.model = load_model(model)
        network, weights = Network(self.model.architecture, precision=precision), self.model.weights
        if any(name not in weights or weights[name].shape != shape for name, shape in network.shapes.items()):
            raise InputError(f"{self.model.name}: damaged model folder: its arrays do not fit the architecture")
        self.runner = Runner(network, weights, one_core)

    def predict(self, chunk: Chunk, encoded: Encoded | None = None) -> Prediction:
        """Predict a chunk, which may be featurized already. A row's result does not depend on the others."""
        model, content = self.model, chunk.compositions
        inputs, status, gaps, _ = encoded or encode(chunk, model.architecture.reads)
        unseen = (status == Status.OK) & content.holds_any(model.element_counts == 0)
        status = np.where(unseen, Status.UNSUPPORTED_ELEMENT, status)
        rows, (e_form, std, volume) = (np.flatnonzero(status == Status.OK), np.full((3, len(chunk)), np.nan))
        if len(rows):
            if len(rows) < len(chunk):
                inputs = inputs.take(rows) if isinstance(inputs, SiteGraphs) else inputs[rows]
                content = content.take(rows)
            output = self.runner(inputs)
            e_form[rows] = output.e_form[:, 0] + predict_correction(model.weights, output, content)
            std[rows] = predict_spread(model.weights, output)
            volume[rows] = estimated_volume(content) if output.log_volume is None else np.exp(output.log_volume)
        return Prediction(status, e_form, std, volume, self._flags(chunk, gaps, volume))

    def _flags(self, chunk: Chunk, gaps: Floats, volume: Floats) -> dict[str, Bools]:
        given = np.nan if chunk.crystals is None else chunk.crystals.volume_per_atom
        tuned = self.model.finetune_elements or range(N_ELEMENTS)
        return {
            "vacuum": gaps[:, 1] > np.maximum(VACUUM_GAP, 2 * gaps[:, 0]),
            "volume": (given > VOLUME_RATIO * volume) | (volume > VOLUME_RATIO * given),
            "rare_element": chunk.compositions.holds_any(self.model.element_counts < RARE_ELEMENT_ROWS),
            "outside_finetune_domain": chunk.compositions.holds_any(~np.isin(np.arange(N_ELEMENTS), tuned)),
        }
