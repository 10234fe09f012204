"""Our features behind matminer's interface, for scripts that already use it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matminer.featurizers.base import BaseFeaturizer

from featurize.errors import InputError
from featurize.feature_table import featurize
from featurize.io.counting import NoUsableRowError
from featurize.runtime.resources import usable_cores
from featurize.ward.features import FEATURE_LABELS


class WardFeaturizer(BaseFeaturizer):
    """Ward's 271 features of a structure. Works in `featurize_dataframe` and scikit-learn pipelines."""

    def featurize(self, structure: Any) -> list[float]:
        """The features of one pymatgen structure."""
        return self.featurize_many([structure])[0]

    def featurize_many(
        self, entries: Sequence[Any], ignore_errors: bool = False, return_errors: bool = False, pbar: bool = True
    ) -> list[list[Any]]:
        """All entries in one batch, on `n_jobs` threads. A bad one raises, or gives NaN if ignored."""
        if return_errors and not ignore_errors:
            raise ValueError("return_errors needs ignore_errors")
        items = entries.to_numpy() if hasattr(entries, "to_numpy") else entries
        structures = [item[0] if isinstance(item, tuple | list | np.ndarray) else item for item in items]
        try:
            table = featurize(structures, workers=min(self.n_jobs, usable_cores()))
            values, statuses = table.select(FEATURE_LABELS).to_numpy(), table["status"].to_list()
        except NoUsableRowError as error:
            values, statuses = (np.full((len(structures), len(FEATURE_LABELS)), np.nan), [str(error)] * len(structures))
        errors = [np.nan if status == "ok" else f"structure {i}: {status}" for i, status in enumerate(statuses)]
        if not ignore_errors and (first := next((e for e in errors if isinstance(e, str)), None)):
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
