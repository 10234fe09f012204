"""A run once its input, model and hull are open and known to fit together."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from featurize.errors import InputError
from featurize.io.output import new_record
from featurize.io.source import Source
from screen.hulls.hull import Hull
from screen.hulls.loading import hull_record, load_hull
from screen.hulls.scales import check_scales
from screen.pipeline.schedule import Schedule
from screen.pipeline.scoring import Scorer
from screen.pipeline.settings import Settings
from screen.predictions.schema import SCHEMA
from train.storage.folder import load_model


@dataclass(frozen=True)
class Job:
    """Which rows a run scores, what scores them, and what its output says about itself."""

    settings: Settings
    source: Source
    hull: Hull | None
    start: int
    stop: int | None  #: None for the end of the input
    schedule: Schedule
    schema: dict[str, Any]  #: the output's columns, less the kept ones
    record: dict[str, Any]  #: Shards of one run agree in it, so it holds every setting that changes a row.

    @property
    def n_rows(self) -> int | None:
        """Where that is known without reading the input."""
        return self.source.known_rows if self.stop is None else self.stop - self.start

    @property
    def identity(self) -> object:
        """The same for a run that may resume this one. None for rows in memory, which cannot be recognised."""
        fingerprint = self.source.fingerprint()
        return [self.record, list(self.schema), fingerprint] if fingerprint else None


def prepare(source: Source, settings: Settings) -> Job:
    """Load the model and the hull, and refuse a pair that does not fit."""
    model = load_model(settings.model)
    hull = load_hull(settings.hull, settings.hull_scale)
    check_scales(f"the model {model.name}", model.energy_scale, hull)
    cut = settings.cut
    cut.check_hull(hull is not None)
    start, stop = _rows_of(source, settings.shard)
    record = new_record(
        "predictions",
        model=Path(model.name).name,
        model_digest=model.digest,
        energy_scale=model.energy_scale,
        **hull_record(hull),
        input_digest=source.digest(),
        shard=settings.shard,
        options=repr((settings.layout, settings.precision, cut if cut.limits else None)),
    )
    scorer = Scorer(model, hull, settings.precision, 1 if settings.scheduler else settings.workers)
    schedule = Schedule(source, scorer, settings.workers, settings.scheduler)
    return Job(settings, source, hull, start, stop, schedule, SCHEMA, record)


def _rows_of(source: Source, shard: tuple[int, int] | None) -> tuple[int, int | None]:
    if shard is None:
        return 0, None
    index, n_shards = shard
    n_rows = source.count()
    if not n_rows:
        raise InputError(f"{source.name}: no usable row; it is empty")
    return n_rows * index // n_shards, n_rows * (index + 1) // n_shards
