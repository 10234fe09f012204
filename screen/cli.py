"""The `screen` command."""

from featurize.runtime.commands import new_app, run_app
from screen.commands.collect import collect
from screen.commands.download import download
from screen.commands.enumerate import ElementsTakeWords, enumerate_command
from screen.commands.evaluate import evaluate
from screen.commands.report import report
from screen.commands.run import relax, run
from screen.commands.search import search
from screen.commands.select import select

app = new_app("Rank candidate crystals by their predicted distance to the DFT convex hull.")
app.command("enumerate", cls=ElementsTakeWords, no_args_is_help=True)(enumerate_command)
app.command(cls=ElementsTakeWords, no_args_is_help=True)(search)
for command in (run, relax, select, collect, report, evaluate, download):
    app.command(no_args_is_help=True)(command)


def main() -> None:
    """The entry point."""
    run_app(app)
