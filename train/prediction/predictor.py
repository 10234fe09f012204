"""The batch predictor: an energy, its spread and a volume for each row. It knows no hull."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Floats, Ints
from featurize.crystals.chunk import Chunk
from featurize.crystals.compositions import Compositions
from featurize.crystals.status import Status
from featurize.crystals.volumes import estimated_volume
from featurize.errors import InputError
from featurize.graphs.encoding import Encoded, Inputs, encode, encode_crystals
from featurize.graphs.probes import PROBE_NAMES, probe_crystals
from featurize.options import check_choice
from train.networks.architectures import Blueprint
from train.networks.recipes import Precision
from train.prediction.correction import corrected_energies
from train.prediction.fallback import fallback_in
from train.prediction.forward_pass import ForwardPass
from train.prediction.spread import predict_spread
from train.prediction.traces import weight_shapes
from train.storage.folder import load_model
from train.storage.model import Model

#: An element in fewer training rows than this is flagged.
RARE_ELEMENT_ROWS = 20
#: A cell this many times larger or smaller than the predicted one is flagged.
VOLUME_RATIO = 1.7
#: A probe's energy may move by this many eV/atom, plus this share of itself. Rounding moves it far less.
PROBE_TOLERANCE = 1e-3


class Prediction(NamedTuple):
    """One entry a row; the numbers are NaN where `status` is not OK."""

    status: Ints
    e_form: Floats
    e_form_std: Floats
    volume: Floats  #: Å³ per atom once relaxed
    flags: dict[str, Bools]


class Predictor:
    """A model on all local devices. Threads may share one.

    Args:
        model: A shipped model's name, a model folder, or a loaded model.
        precision: "bfloat16" rounds the factors of the large matrix products, which some processors do faster.
        one_core: Whether each thread that predicts keeps to one CPU core.
    """

    def __init__(self, model: str | Path | Model, precision: Precision = "float32", one_core: bool = False):
        check_choice("precision", precision, Precision)
        self.model = load_model(model)
        network = Blueprint(self.model.architecture, precision=precision)
        weights = self.model.weights
        if any(name not in weights or weights[name].shape != shape for name, shape in weight_shapes(network).items()):
            raise InputError(f"{self.model.name}: damaged model folder: its arrays do not fit the architecture")
        self._forward = ForwardPass(network, weights, one_core)
        self._fallback = fallback_in(weights)
        if self._fallback:
            self._base = Predictor(replace(self.model, weights=self._fallback.base), precision, one_core)
        self._probes_due = bool(self.model.probes) and precision == "float32"

    def predict(self, chunk: Chunk, encoded: Encoded | None = None) -> Prediction:
        """Predict a chunk's rows. A row's result does not depend on the others.

        Args:
            chunk: The rows.
            encoded: What `encode` gives for them and the model's architecture, if that is done already.
        """
        model = self.model
        compositions = chunk.compositions
        encoded = encoded or encode(chunk, model.architecture.reads, fingerprints=True)
        inputs, status = encoded.inputs, encoded.status
        unsupported = (status == Status.OK) & compositions.holds_any(model.element_counts == 0)
        status = np.where(unsupported, Status.UNSUPPORTED_ELEMENT, status)
        rows = np.flatnonzero(status == Status.OK)
        numbers = np.full((3, len(chunk)), np.nan)
        if len(rows):
            inputs, compositions = self._take(inputs, compositions, rows)
            numbers[:, rows] = self.numbers(inputs, compositions)
            if self._probes_due and chunk.features is None:  # Features were encoded by whoever wrote them.
                self._check_probes(inputs)
        e_form, std, volume = numbers
        return Prediction(status, e_form, std, volume, self._flags(chunk, encoded, volume))

    def numbers(self, inputs: Inputs, compositions: Compositions, shaped_like: Inputs | None = None) -> Floats:
        """The energies, their standard deviations and the volumes as three rows, whatever the elements.

        Args:
            inputs: At least one encoded crystal.
            compositions: Those of the crystals.
            shaped_like: Inputs that were predicted already, whose compiled program is then used again.
        """
        if self._fallback is None:
            return self._own_numbers(inputs, compositions, shaped_like)
        numbers = np.empty((3, len(compositions)))
        of_base = self._fallback.answers(compositions)
        for marked, answer in ((of_base, self._base.numbers), (~of_base, self._own_numbers)):
            if len(rows := np.flatnonzero(marked)):
                numbers[:, rows] = answer(*self._take(inputs, compositions, rows), shaped_like)
        return numbers

    def probe(self, shaped_like: Inputs | None = None) -> dict[str, float]:
        """The energies of the probe crystals, by name.

        Args:
            shaped_like: As for `numbers`.
        """
        crystals = probe_crystals()
        inputs = encode_crystals(crystals, self.model.architecture.reads).inputs
        energies, _, _ = self.numbers(inputs, crystals.compositions, shaped_like)
        return {name: round(float(energy), 6) for name, energy in zip(PROBE_NAMES, energies, strict=True)}

    def _take(self, inputs: Inputs, compositions: Compositions, rows: Ints) -> tuple[Inputs, Compositions]:
        if len(rows) == len(compositions):
            return inputs, compositions
        return self.model.architecture.batching.take(inputs, rows), compositions.take(rows)

    def _own_numbers(self, inputs: Inputs, compositions: Compositions, shaped_like: Inputs | None) -> Floats:
        output = self._forward(inputs, shaped_like)
        e_form = corrected_energies(self.model.weights, output, compositions)
        volume = estimated_volume(compositions) if output.log_volume is None else np.exp(output.log_volume)
        return np.stack([e_form, predict_spread(self.model.weights, output), volume])

    def _check_probes(self, shaped_like: Inputs) -> None:
        for name, energy in self.probe(shaped_like).items():
            recorded = self.model.probes.get(name, energy)
            if abs(energy - recorded) > PROBE_TOLERANCE * (1 + abs(recorded)):
                raise InputError(
                    f"{self.model.name}: gives {energy:.4f} eV/atom for the probe crystal {name}, and gave "
                    f"{recorded:.4f} when it was trained. Its folder or this installation has been altered."
                )
        self._probes_due = False

    def _flags(self, chunk: Chunk, encoded: Encoded, volume: Floats) -> dict[str, Bools]:
        given = np.nan if chunk.crystals is None else chunk.crystals.volume_per_atom
        return {
            "vacuum": encoded.vacuum,
            "distorted": encoded.distorted,
            "volume": (given > VOLUME_RATIO * volume) | (volume > VOLUME_RATIO * given),
            "rare_element": chunk.compositions.holds_any(self.model.element_counts < RARE_ELEMENT_ROWS),
            "outside_finetune_domain": chunk.compositions.holds_any(self.model.outside_domain),
        }
