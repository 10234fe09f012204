"""Which rows train, which choose the checkpoint, and which are only scored."""

from typing import NamedTuple

import numpy as np

from featurize.crystals.arrays import Bools, Ints
from featurize.crystals.compositions import scramble
from featurize.errors import InputError
from featurize.options import option
from train.data.dataset import BOUND, Dataset
from train.options import SplitBy


class Split(NamedTuple):
    """Row numbers. Only the first data set is validated and tested on."""

    train: Ints
    validation: Ints
    test: Ints
    calibration: Ints  #: the other data sets' rows in the validation groups


def split_rows(data: Dataset, by: SplitBy, seed: int, validation: float, test: float | Bools) -> Split:
    """Hold out a share of the compositions (or the rows marked) to test, and another to validate.

    New candidates come from new chemical systems, so validation takes whole systems of three or
    more elements. Binaries stay apart by composition: without Si–O, little else would be learned.
    What is held out is left out of every data set.
    """
    first = (data.column("source") == 0) & ~data.column(BOUND)
    groups = _groups(data, by)
    tested = _lowest(_shuffled(groups, seed), first, test) if isinstance(test, float) else test
    tested = tested & np.isin(groups, groups[first & tested])
    if by == "composition":
        groups = np.where(data.column("n_elements") >= 3, data.column("system"), groups)
    validated = _lowest(_shuffled(groups, seed + 1), first & ~tested, validation) & ~tested
    others = validated & ~first & ~data.column(BOUND)
    split = Split(*map(np.flatnonzero, (~tested & ~validated, validated & first, tested & first, others)))
    if not (first[split.train].any() and len(split.validation)):
        n_groups = len(np.unique(groups[first]))
        raise InputError(
            f"{first.sum()} usable rows in {n_groups} groups are too few to set validation rows apart"
            + (f"; polymorphs of a few compositions need {option('split', 'random')}" if by != "random" else "")
        )
    return split


def fold_numbers(data: Dataset, by: SplitBy, seed: int, n_folds: int) -> Ints:
    """Each row's fold. The folds have equal numbers of compositions, to within one."""
    groups, rank = np.unique(_shuffled(_groups(data, by), seed), return_inverse=True)
    if len(groups) < n_folds:
        raise InputError(f"{option('folds', n_folds)} needs as many compositions, and there are {len(groups)}")
    return rank % n_folds


def _groups(data: Dataset, by: SplitBy) -> Ints:
    return np.asarray(data.column("key") if by == "composition" else np.arange(len(data), dtype=np.uint64))


def _shuffled(groups: Ints, seed: int) -> Ints:
    return scramble(groups ^ scramble(np.array([seed])))


def _lowest(order: Ints, counted: Bools, share: float) -> Bools:
    """The groups that come first in `order` and make up `share` of the counted rows."""
    ranked = np.sort(order[counted])
    if share == 0 or len(ranked) == 0:
        return np.zeros(len(order), bool)
    return np.asarray(order <= ranked[max(round(share * len(ranked)) - 1, 0)])
