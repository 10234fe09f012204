"""`--exclude`: compositions that a model must never see, so that it can be tested on them."""

import logging
from collections.abc import Sequence

import numpy as np
import polars as pl

from featurize.crystals.arrays import Ints
from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.io.tables.columns import texts
from featurize.io.tables.reading import Data

log = logging.getLogger(__name__)


def excluded_keys(files: Sequence[Data], training: Sequence[Source], workers: int) -> Ints:
    """The compositions that the files give, and those of the training rows that their ids name."""
    keys = [np.zeros(0, np.uint64)]
    ids = [pl.Series([], dtype=pl.String)]
    for source in (Source(file, Layout(references=True)) for file in files):
        n_rows = n_useless = 0
        for chunk in source.chunks(workers):
            known = chunk.compositions.n_elements > 0
            named = texts(chunk.columns["material_id"])
            keys.append(chunk.compositions.keys()[known])
            ids.append(named.drop_nulls())
            n_rows += len(chunk)
            n_useless += (~known & named.is_null().to_numpy()).sum()
        if n_useless == n_rows:
            raise InputError(f"{source.name}: no formula, structure or id to exclude")
        if n_useless:
            log.warning("%s: %d rows have no readable formula, structure or id", source.name, n_useless)
    if len(wanted := pl.concat(ids).unique()):
        for chunk in (chunk for source in training for chunk in source.chunks(workers)):
            named = texts(chunk.columns["material_id"]).is_in(wanted.implode())
            keys.append(chunk.compositions.keys()[named.to_numpy()])
    return np.unique(np.concatenate(keys))
