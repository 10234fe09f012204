"""The `train` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from featurize.runtime.commands import IdColumn, StructureColumn, Workers, given, new_app, run_app

app = new_app("Train a network on DFT energies, or fine-tune one on your own.")

Output = Annotated[Path, typer.Option("-o", "--output", metavar="DIR", help="The model folder to write.")]
Target = Annotated[str | None, typer.Option(metavar="COLUMN", help="The formation energies.", show_default="e_form")]
Epochs = Annotated[int | None, typer.Option(min=1, help="Passes over the data, at most.")]
BatchSize = Annotated[int | None, typer.Option(min=1, help="Rows, or sites for site-irnet, in a step.")]
LearningRate = Annotated[float | None, typer.Option(help="The peak rate.")]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Decides the split, the start and the order.")]
Split = Annotated[Literal["composition", "random"], typer.Option(help="What a split keeps together.")]
Note = Annotated[str | None, typer.Option(help="Text for the model's card, such as credit for the data.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace a finished model or an unfinished run.")]


@app.command(no_args_is_help=True)
def pretrain(
    context: typer.Context,
    data: Annotated[list[Path], typer.Argument(help="Data sets: structures, features or formulas, with energies.")],
    output: Output,
    target: Target = None,
    arch: Annotated[str, typer.Option(help="irnet17, irnet17-composition or site-irnet.")] = "irnet17",
    widths: Annotated[str | None, typer.Option(help="Other layers, such as 512x2,256,64.")] = None,
    shortcuts: Annotated[bool, typer.Option(help="IRNet's shortcut round each layer.")] = True,
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    optimizer: Annotated[
        Literal["adam", "muon"] | None,
        typer.Option(help="Muon learns more from an epoch.", show_default="adam; muon for site-irnet"),
    ] = None,
    seed: Seed = 0,
    exclude: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Never see this file's compositions.")
    ] = None,
    energy_scale: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Such as mp2020; once, or once a data set.")
    ] = None,
    weight: Annotated[list[float] | None, typer.Option(help="How often an epoch draws each data set's rows.")] = None,
    split: Split = "composition",
    test_fraction: Annotated[float, typer.Option(min=0, max=0.9, help="Rows only scored.")] = 0.1,
    validation_fraction: Annotated[float, typer.Option(min=0.001, max=0.9, help="Rows that choose the epoch.")] = 0.05,
    precision: Annotated[
        Literal["float32", "bfloat16"], typer.Option(help="Of matrix products while training.")
    ] = "float32",
    note: Note = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    id_column: IdColumn = None,
    structure_column: StructureColumn = None,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Train over several hosts; the first one's address.")
    ] = None,
    process: Annotated[str | None, typer.Option(metavar="I/N", help="This host's place among them, from 0.")] = None,
) -> None:
    """Train a network from scratch. Run the same command again to resume."""
    from train.fitting.hosts import join_hosts

    join_hosts(coordinator, process)
    from train.pretraining import pretrain

    pretrain(**given(context, "coordinator", "process"))


@app.command(no_args_is_help=True)
def finetune(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(help="Energies with ids, formulas or structures.")],
    base: Annotated[str, typer.Option("--from", metavar="NAME|DIR", help="The model to start from.")],
    output: Output,
    target: Target = None,
    structures: Annotated[Path | None, typer.Option(metavar="FILE", help="Where the ids and formulas point.")] = None,
    unit: Annotated[str, typer.Option(help="eV/atom, kJ/mol-atom, or kJ/mol of the formula as typed.")] = "eV/atom",
    epochs: Epochs = None,
    batch_size: BatchSize = None,
    learning_rate: LearningRate = None,
    seed: Seed = 0,
    folds: Annotated[int | None, typer.Option(min=2, help="Cross-validate before the final fit.")] = None,
    energy_scale: Annotated[str | None, typer.Option(metavar="NAME", help="Such as experiment.")] = None,
    split: Split = "composition",
    note: Note = None,
    overwrite: Overwrite = False,
    workers: Workers = None,
    id_column: IdColumn = None,
    structure_column: StructureColumn = None,
) -> None:
    """Adapt a trained model to your own energies, such as measurements."""
    from train.finetuning import finetune

    finetune(**given(context))


def main() -> None:
    """The entry point."""
    run_app(app, huge_blocks=True)
