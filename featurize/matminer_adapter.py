"""Our features behind matminer's interface, for scripts that already use it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matminer.featurizers.base import BaseFeaturizer
from pymatgen.core import IStructure

from featurize.errors import InputError
from featurize.feature_table import featurize
from featurize.io.counting import NoUsableRowError
from featurize.runtime.resources import usable_cores
from featurize.ward.features import FEATURE_LABELS


class WardFeaturizer(BaseFeaturizer):
    """Ward's 271 features of a structure. Works in `featurize_dataframe` and scikit-learn pipelines."""

    def featurize(self, structure: IStructure) -> list[float]:
        """The features of one crystal, in the order of `feature_labels`.

        Args:
            structure: An ordered pymatgen structure.
        """
        return list(map(float, self.featurize_many([structure])[0]))

    def featurize_many(
        self,
        entries: Sequence[IStructure] | Sequence[Sequence[IStructure]] | pd.Series | pd.DataFrame,
        ignore_errors: bool = False,
        return_errors: bool = False,
        pbar: bool = True,
    ) -> list[list[float | str]]:
        """The features of all entries, computed in one batch on `n_jobs` threads.

        Args:
            entries: Structures, each alone or first in a row.
            ignore_errors: Give NaN for a structure that has no features, instead of raising `InputError`.
            return_errors: End each row with the reason as text, or NaN if there is none. Needs `ignore_errors`.
            pbar: Unused; matminer passes it.
        """
        if return_errors and not ignore_errors:
            raise InputError("return_errors needs ignore_errors")
        items = entries.to_numpy() if hasattr(entries, "to_numpy") else entries
        structures: list[Any] = [item[0] if isinstance(item, tuple | list | np.ndarray) else item for item in items]
        try:
            table = featurize(structures, workers=min(self.n_jobs, usable_cores()))
            values = table.select(FEATURE_LABELS).to_numpy()
            causes = (table["status"] + ": " + table["detail"]).to_list()
        except NoUsableRowError as error:
            values = np.full((len(structures), len(FEATURE_LABELS)), np.nan)
            causes = [str(error)] * len(structures)
        errors = [f"structure {index}: {cause}" if cause else np.nan for index, cause in enumerate(causes)]
        if not ignore_errors and (first := next((error for error in errors if isinstance(error, str)), None)):
            raise InputError(f"{first}; pass ignore_errors=True to get NaN instead")
        return [[*row, *[error] * return_errors] for row, error in zip(values.tolist(), errors, strict=True)]

    def feature_labels(self) -> list[str]:
        """matminer's own labels."""
        return list(FEATURE_LABELS)

    def citations(self) -> list[str]:
        """The two papers that define the features."""
        return [
            "@article{Ward2017, author={Ward, Logan and others}, journal={Physical Review B}, "
            "volume={96}, pages={024104}, year={2017}}",
            "@article{Ward2016, author={Ward, Logan and others}, journal={npj Computational Materials}, "
            "volume={2}, pages={16028}, year={2016}}",
        ]

    def implementors(self) -> list[str]:
        """As matminer asks."""
        return ["The irnet-screen authors"]
