"""A run once its input, model and hull are open and known to fit together."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurize.errors import InputError
from featurize.io.output import new_record
from featurize.io.source import Source
from featurize.options import option
from screen.hulls.hull import Hull
from screen.hulls.loading import hull_record, load_hull
from screen.hulls.scales import check_scales
from screen.pipeline.schedule import Schedule
from screen.pipeline.scoring import Scorer
from screen.pipeline.settings import Settings
from screen.predictions.schema import RELAXED_SCHEMA, SCHEMA
from screen.relaxation.options import Relaxation
from train.storage.folder import load_model, shipped_models
from train.storage.model import Model

if TYPE_CHECKING:
    from screen.pipeline.two_stages import TwoStages
    from screen.relaxation.potential.nequix import Nequix


@dataclass(frozen=True)
class Job:
    """Which rows a run scores, what scores them, and what its output says about itself."""

    settings: Settings
    source: Source
    model: Model
    hull: Hull | None
    start: int
    stop: int | None  #: None for the end of the input
    schedule: Schedule
    two_stages: "TwoStages | None"  #: for a run that relaxes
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
    relaxation = settings.relaxation
    nequix = _force_field_for(model, hull, relaxation) if relaxation else None
    check_scales(f"the model {model.name}", model.energy_scale, hull)
    cut = settings.cut
    cut.check_hull(hull is not None)
    start, stop = _rows_of(source, settings.shard)
    record = new_record(
        "predictions",
        model=Path(model.name).name,
        model_digest=model.digest,
        model_folder=None if model.name in shipped_models() else str(Path(model.name).resolve()),
        energy_scale=model.energy_scale,
        **hull_record(hull),
        input_digest=source.digest(),
        shard=settings.shard,
        options=repr((settings.layout, settings.precision, cut if cut.limits else None)),
    )
    threads = 1 if settings.scheduler else settings.workers
    scorer = Scorer(model, hull, settings.precision, threads, relaxes=relaxation is not None)
    schedule = Schedule(source, scorer, settings.workers, settings.scheduler)
    if relaxation is None or nequix is None:
        return Job(settings, source, model, hull, start, stop, schedule, None, SCHEMA, record)

    from screen.pipeline.second_stage import SecondStage
    from screen.pipeline.two_stages import TwoStages
    from screen.relaxation.relaxer import Relaxer

    record["potential"] = nequix.name
    record["potential_digest"] = nequix.digest
    record["relaxation"] = repr(replace(relaxation, potential=nequix.name))
    stage = SecondStage(Relaxer(nequix, relaxation, settings.workers), hull)
    two_stages = TwoStages(source, schedule, stage, relaxation.every_row)
    return Job(settings, source, model, hull, start, stop, schedule, two_stages, SCHEMA | RELAXED_SCHEMA, record)


def _force_field_for(model: Model, hull: Hull | None, relaxation: Relaxation) -> "Nequix":
    """Load the force field, unless its energies could not stand beside the model's."""
    from screen.relaxation.potential.nequix import ENERGY_SCALE, load_nequix

    if model.energy_scale != ENERGY_SCALE:
        raise InputError(
            f"relaxed energies are on the scale '{ENERGY_SCALE}', and those of the model {model.name} on "
            f"'{model.energy_scale}'. Use a model and a hull on that scale, or do not relax."
        )
    if hull is None and not relaxation.every_row:
        raise InputError(
            f"{option('relax', True)} chooses rows by their chance of being stable, which needs a hull. "
            "`screen relax` relaxes every row, and needs none."
        )
    nequix = load_nequix(relaxation.potential)
    if nequix.energy_scale != ENERGY_SCALE:
        raise InputError(
            f"the energy scale of the force field {nequix.name} is '{nequix.energy_scale}', not '{ENERGY_SCALE}'. "
            "Use one that was trained or fine-tuned with Materials Project's settings."
        )
    return nequix


def _rows_of(source: Source, shard: tuple[int, int] | None) -> tuple[int, int | None]:
    if shard is None:
        return 0, None
    index, n_shards = shard
    n_rows = source.count()
    if not n_rows:
        raise InputError(f"{source.name}: no usable row; it is empty")
    return n_rows * index // n_shards, n_rows * (index + 1) // n_shards
