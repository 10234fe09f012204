"""The chunk function: one part of the input to its rows of predictions, in a thread or on Dask."""

import threading
import time
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from featurize.crystals.batch import Crystals
from featurize.crystals.chunk import Chunk
from featurize.crystals.formulas import reduced_formulas
from featurize.crystals.status import status_column
from featurize.graphs.encoding import Encoded, encode
from featurize.io.layouts import with_kept
from featurize.io.parts import Part
from screen.energies.corrections import has_excess_anion
from screen.hulls.embedded import MP2020
from screen.hulls.hull import Hull
from screen.predictions.schema import RELAXED_SCHEMA, SCHEMA, fingerprint_column
from screen.predictions.stability import hull_columns
from screen.shortlists.keys import key_column
from train.networks.architectures import Precision
from train.storage.model import Model

if TYPE_CHECKING:
    from train.prediction.predictor import Predictor


class Featurized(NamedTuple):
    """A part once the work that is always the CPU's is done, and the seconds that took."""

    first_row: int
    chunk: Chunk
    encoded: Encoded
    seconds: float


class Scored(NamedTuple):
    """A part's rows, and the seconds that its two stages took."""

    frame: pl.DataFrame
    featurizing: float
    predicting: float
    crystals: Crystals | None  #: only for a run that goes on to relax them


class Scorer:
    """A model and a hull. JAX starts at the first prediction, in whichever process makes it."""

    def __init__(self, model: Model, hull: Hull | None, precision: Precision, workers: int = 1, relaxes: bool = False):
        self._model, self._hull, self._precision, self._workers = model, hull, precision, workers
        self._relaxes = relaxes
        self._lock = threading.Lock()
        self._built: Predictor | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Scorer, (self._model, self._hull, self._precision, self._workers, self._relaxes)

    def __call__(self, part: Part) -> Scored:
        return self.score(self.featurize(part))

    def start(self) -> "Predictor":
        """Build the predictor, unless it stands already."""
        from train.prediction.predictor import Predictor

        with self._lock:
            self._built = self._built or Predictor(self._model, self._precision, one_core=True)
        return self._built

    def featurize(self, part: Part) -> Featurized:
        """What is always the CPU's work."""
        started, chunk = time.monotonic(), part.load(self._workers)
        encoded = encode(chunk, self._model.architecture.reads, fingerprints=True)
        return Featurized(part.first_row, chunk, encoded, time.monotonic() - started)

    def score(self, featurized: Featurized) -> Scored:
        """The network and the hull."""
        (first_row, chunk, encoded, featurizing), predictor, hull = featurized, self.start(), self._hull
        started, found = time.monotonic(), predictor.predict(chunk, encoded)
        predicting = time.monotonic() - started
        n_sites = chunk.crystals.n_sites if chunk.crystals else np.zeros(len(chunk), int)
        flags = found.flags
        if self._model.energy_scale == MP2020:
            flags = flags | {"excess_anion": has_excess_anion(chunk.compositions, chunk.crystals, found.volume)}
        columns = hull_columns(chunk.compositions, found.e_form, found.e_form_std, flags, hull) | {
            "material_id": chunk.columns["material_id"],
            "formula": reduced_formulas(chunk.compositions),
            "n_sites": pl.Series(n_sites).replace(0, None),
            "e_form_pred": pl.Series(found.e_form, nan_to_null=True),
            "e_form_std": pl.Series(found.e_form_std, nan_to_null=True),
            "volume_pred": pl.Series(found.volume, nan_to_null=True),
            "status": status_column(found.status),
            "row": pl.Series(np.arange(first_row, first_row + len(chunk))),
            "fingerprint": fingerprint_column(encoded.fingerprint),
            "detail": chunk.details(found.status),
            "structure_key": key_column(chunk.crystals, found.status),
        }
        frame = pl.DataFrame([columns[name].alias(name) for name in SCHEMA])
        if (unknown := np.isnan(encoded.fingerprint[:, 0])).any():
            frame = frame.with_columns(pl.when(pl.Series(~unknown)).then("fingerprint"))
        if not self._relaxes:
            return Scored(with_kept(frame, chunk), featurizing, predicting, None)
        blank = {name: pl.lit(None, kind) for name, kind in RELAXED_SCHEMA.items()}
        frame = frame.with_columns(**blank | {"relaxed": pl.lit(False), "e_form_one_pass": pl.col("e_form_pred")})
        return Scored(with_kept(frame, chunk), featurizing, predicting, chunk.crystals)
