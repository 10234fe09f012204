"""What a run is asked to do, checked before any work starts."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from featurize.errors import InputError
from featurize.io.layouts import Layout
from featurize.options import check_choice, check_number, option
from featurize.runtime.resources import MAX_WORKERS, usable_cores
from screen.hulls.embedded import EMBEDDED
from screen.hulls.loading import HullSpec
from screen.relaxation.options import Relaxation
from screen.shortlists.cutting import Cut
from train.networks.architectures import Precision
from train.storage.model import Model

DEFAULT_MODEL = "site-irnet-mp"


@dataclass(frozen=True)
class Settings:
    """The options of `screen.run`, which documents them."""

    model: str | Path | Model
    hull: HullSpec
    hull_scale: str | Sequence[str]
    cut: Cut
    layout: Layout
    precision: Precision
    workers: int
    shard: tuple[int, int] | None  #: the I and N of "I/N"
    scheduler: str | None
    relaxation: Relaxation | None

    @classmethod
    def for_search(cls, relaxation: Relaxation) -> Self:
        """The defaults of `screen.search`, but for these."""
        return cls(
            model=DEFAULT_MODEL,
            hull=EMBEDDED,
            hull_scale=(),
            cut=Cut(),
            layout=Layout(),
            precision="float32",
            workers=usable_cores(),
            shard=None,
            scheduler=None,
            relaxation=replace(relaxation, every_row=True),
        )

    @property
    def relaxation_cap(self) -> int | None:
        """How many rows this run may relax: all of `relax_top`, or a shard's share of it."""
        if self.relaxation is None or self.relaxation.top is None:
            return None
        index, n_shards = self.shard or (0, 1)
        return self.relaxation.top * (index + 1) // n_shards - self.relaxation.top * index // n_shards

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | os.PathLike | Model):
            raise InputError(f"{option('model', self.model)}: must be a name, a folder or a loaded model")
        check_choice("precision", self.precision, Precision)
        check_number("workers", self.workers, 1, MAX_WORKERS, whole=True)
        _check_text("scheduler", self.scheduler)
        _check_text("id_column", self.layout.id_column)
        _check_text("structure_column", self.layout.structure_column)
        for name in self.layout.keep:
            _check_text("keep", name)


def _check_text(name: str, value: object) -> None:
    if value is not None and not isinstance(value, str):
        raise InputError(f"{option(name, value)}: must be text")
