"""The options of pretraining and fine-tuning, each written once.

`train.signatures` makes of them the command's flags, the function's arguments, the checks of both and
the command on a model's card. Nothing heavy is imported here, so that `--help` answers at once.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from featurize.errors import InputError
from featurize.options import option
from featurize.runtime.commands import IdColumn, StructureColumn, Workers
from train.networks.recipes import Optimizer, Precision, Recipe
from train.signatures import NOT_RECORDED, AsFiles, AsFlag

if TYPE_CHECKING:
    from featurize.io.tables.reading import Data
    from train.storage.model import Model

SplitBy = Literal["composition", "random"]
Output = Annotated[
    str | Path, Option("-o", "--output", metavar="DIR", help="The model folder to write."), AsFiles(Path)
]


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """What both kinds of training take. None leaves a choice to the architecture's recipe."""

    target: Annotated[str | None, Option(metavar="COLUMN", help="The formation energies.", show_default="e_form")] = (
        None
    )
    epochs: Annotated[int | None, Option(min=1, help="Passes over the data, at most.")] = None
    batch_size: Annotated[int | None, Option(min=1, help="Rows, or sites for site-irnet, in a step.")] = None
    learning_rate: Annotated[float | None, Option(min=0, help="The peak rate.")] = None
    seed: Annotated[int, Option(min=0, max=2**31 - 1, help="Decides the split, the start and the order.")] = 0
    split: Annotated[SplitBy, Option(help="What a split keeps together.")] = "composition"
    note: Annotated[
        str | None, Option(help="Text for the model's card, such as credit for the data."), NOT_RECORDED
    ] = None
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace a finished model or an unfinished run."), NOT_RECORDED
    ] = False
    workers: Annotated[Workers, NOT_RECORDED] = None
    id_column: IdColumn = None
    structure_column: StructureColumn = None

    def applied_to(self, recipe: Recipe) -> Recipe:
        """An architecture's recipe, with what these options change."""
        if self.learning_rate == 0:
            raise InputError(f"{option('learning_rate')} must be above 0")
        return recipe.changed(
            epochs=self.epochs, batch_size=self.batch_size, learning_rate=self.learning_rate, seed=self.seed
        )


@dataclass(frozen=True)
class PretrainOptions(TrainingOptions):
    """The arguments of `train pretrain` and `train.pretrain`."""

    data: Annotated[
        "Data", Argument(help="Data sets: structures, features or formulas, with energies."), AsFiles(list[Path])
    ]
    output: Output
    _: KW_ONLY
    arch: Annotated[str | None, Option(help="irnet17, irnet17-composition or site-irnet.", show_default="irnet17")] = (
        None
    )
    base: Annotated[
        "str | Path | Model | None",
        Option("--from", metavar="NAME|DIR", help="Start from this model's network, not from random weights."),
        AsFiles(str | None),
    ] = None
    widths: Annotated[str | None, Option(help="Other layers, such as 512x2,256,64; with --from, its first ones.")] = (
        None
    )
    shortcuts: Annotated[bool, Option(help="IRNet's shortcut round each layer.")] = True
    optimizer: Annotated[
        Optimizer | None, Option(help="Muon learns more from an epoch.", show_default="adam; muon for site-irnet")
    ] = None
    exclude: Annotated[
        "Data | None", Option(metavar="FILE", help="Never see this file's compositions."), AsFiles(list[Path] | None)
    ] = None
    energy_scale: Annotated[
        str | Sequence[str] | None,
        Option(metavar="NAME", help="Such as mp2020; once, or once a data set."),
        AsFlag(list[str] | None),
    ] = None
    weight: Annotated[
        float | Sequence[float] | None,
        Option(min=1e-6, max=100, help="How often an epoch draws each data set's rows."),
        AsFlag(list[float] | None),
    ] = None
    test_fraction: Annotated[float, Option(min=0, max=0.9, help="Rows only scored.")] = 0.1
    validation_fraction: Annotated[float, Option(min=0.001, max=0.9, help="Rows that choose the epoch.")] = 0.05
    precision: Annotated[Precision, Option(help="Of matrix products while training.")] = "float32"


@dataclass(frozen=True)
class FinetuneOptions(TrainingOptions):
    """The arguments of `train finetune` and `train.finetune`."""

    data: Annotated["Data", Argument(help="Energies with ids, formulas or structures."), AsFiles(Path)]
    output: Output
    _: KW_ONLY
    base: Annotated[
        "str | Path | Model", Option("--from", metavar="NAME|DIR", help="The model to start from."), AsFiles(str)
    ]
    structures: Annotated[
        "Data | None", Option(metavar="FILE", help="Where the ids and formulas point."), AsFiles(Path | None)
    ] = None
    unit: Annotated[
        str | None,
        Option(
            help="Such as meV/atom, kJ/mol-atom, or kJ/mol of the formula as typed.",
            show_default="the header's, or eV/atom",
        ),
    ] = None
    folds: Annotated[int | None, Option(min=2, help="Cross-validate before the final fit.")] = None
    energy_scale: Annotated[str | None, Option(metavar="NAME", help="Such as experiment.")] = None
