"""The `train` command."""

from typing import Annotated, Any

import typer

from featurize.runtime.commands import given, new_app, run_app
from train.options import FinetuneOptions, PretrainOptions
from train.signatures import command_taking

app = new_app("Train a network on DFT energies, or fine-tune one on your own.")


@app.command(no_args_is_help=True)
@command_taking(PretrainOptions)
def pretrain(
    context: typer.Context,
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Train over several hosts; the first one's address.")
    ] = None,
    process: Annotated[str | None, typer.Option(metavar="I/N", help="This host's place among them, from 0.")] = None,
    **options: Any,
) -> None:
    """Train a network from scratch. Run the same command again to resume."""
    from train.fitting.hosts import join_hosts

    join_hosts(coordinator, process)
    from train.pretraining import pretrain

    pretrain(**given(context, "coordinator", "process"))


@app.command(no_args_is_help=True)
@command_taking(FinetuneOptions)
def finetune(context: typer.Context, **options: Any) -> None:
    """Adapt a trained model to your own energies, such as measurements."""
    from train.finetuning import finetune

    finetune(**given(context))


def main() -> None:
    """The entry point."""
    run_app(app, huge_blocks=True)
