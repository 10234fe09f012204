"""Score our models and nine published ones on the same WBM rows, and fill docs/discovery.md.

python benchmarks/discovery.py DATA_FOLDER
"""

import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import screen
import train
from benchmarks.pages import DOCS, fill, markdown
from benchmarks.timing import command
from featurize import parse_formulas, read_crystals
from screen.evaluation.metrics import calibration_error
from train.networks.functional import Network


class Entry(NamedTuple):
    """A row of the tables: a model, with its parameters and, where known, its hours for all of WBM."""

    label: str
    parameters: int
    hours: float | None = None
    relaxes: bool = False
    label_below: bool = False  #: in the figure, where a neighbour's label is above


class Run(NamedTuple):
    """One of our own rows: a `screen` command with a model."""

    name: str
    model: str = "site-irnet-mp"
    words: tuple[str, ...] = ("run",)
    relaxes: bool = False
    label_below: bool = False


#: Each adds a row to the tables and a point to the figure. The first is the default.
OURS = (
    Run("site-irnet-mp"),
    Run("irnet-mp", "irnet-mp"),
    Run("run --relax", words=("run", "--relax"), relaxes=True, label_below=True),
    Run("relax", words=("relax",), relaxes=True),
)
NEQUIX_PARAMETERS = 707_658  # counted in its file
#: By column of the truth. Parameters are from Matbench Discovery's model cards, and hours from its published runs.
PUBLISHED = {
    "pred_voronoi_rf": Entry("Voronoi RF", 26_243_464, 31),
    "pred_megnet": Entry("MEGNet", 167_761),
    "pred_alignn": Entry("ALIGNN", 4_026_753),
    "pred_esnet": Entry("ESNet", 5_429_033, label_below=True),
    "pred_chgnet": Entry("CHGNet", 412_525, 142, relaxes=True, label_below=True),
    "pred_mace_mp_0": Entry("MACE-MP-0", 4_688_656, 112, relaxes=True),
    "pred_mace_mpa_0": Entry("MACE-MPA-0", 9_063_204, relaxes=True, label_below=True),
    "pred_orb_v2": Entry("ORB v2", 25_161_727, relaxes=True),
    "pred_eqv2": Entry("eqV2", 86_589_068, relaxes=True),
}
#: The leaderboard's shortlist, out of all of WBM.
TOP = 10_000


def predict(run: Run, data: Path, scored: pl.Series) -> tuple[pl.DataFrame, Entry]:
    """WBM through the command, timed as a whole process. Relaxation gets the scored rows, and its time is scaled."""
    everything = pl.read_parquet(data / "wbm_initial.parquet")
    candidates = everything.filter(pl.col("material_id").is_in(scored.implode())) if run.relaxes else everything
    with tempfile.TemporaryDirectory() as scratch:
        candidates.write_parquet(path := Path(scratch, "wbm.parquet"))
        output = Path(scratch, "p.parquet")
        options = ("--model", run.model, "--hull", data / "mp_hull_2022.csv", "-o", output)
        seconds, _ = command("screen", *run.words, path, *options)
        predictions = pl.read_parquet(output)
    if run.relaxes:
        print(f"{run.name}: relaxed {predictions['relaxed'].mean():.1%} of the rows in {seconds:.0f} s")
    model = train.load_model(run.model)
    size = sum(model.weights[key].size for key in Network(model.architecture).trainable)
    hours = seconds / 3600 * len(everything) / len(candidates)
    entry = Entry(f"`{run.name}`", size + NEQUIX_PARAMETERS * run.relaxes, hours, run.relaxes, run.label_below)
    return predictions.select("material_id", "formula", "e_form_pred", "e_form_std", "p_stable"), entry


def duration(hours: float | None) -> str | None:
    """In the unit that suits it."""
    if hours is None:
        return None
    if hours > 1:
        return f"{hours:.0f} h"
    return f"{60 * hours:.0f} min" if hours > 0.05 else f"{3600 * hours:.0f} s"


def scores_table(truth: pl.DataFrame, entries: dict[str, Entry], runs: dict[str, pl.DataFrame], top_k: int) -> str:
    """The headline scores of every model."""
    rows = []
    for column, entry in entries.items():
        scores = screen.evaluate(truth, truth, column=column, top_k=top_k)
        by_chance = None
        if column in runs:
            by_chance = screen.evaluate(runs[column], truth, top_k=top_k, rank_by="p_stable")["top_k"]["precision"]
        label = entry.label + " (relaxes)" * entry.relaxes
        quality = [scores["f1"], f"{scores['daf']:.2f}", scores["mae"], scores["top_k"]["precision"], by_chance]
        rows.append([label, *quality, entry.parameters, duration(entry.hours)])
    header = ["model", "F1", "DAF", "MAE", "top-10k precision", "by `p_stable`", "parameters", "all of WBM"]
    return markdown(header, rows)


def subsets_table(truth: pl.DataFrame, entries: dict[str, Entry], formulas: pl.Series, data: Path) -> str:
    """F1 by WBM's step of substitution, and on compositions that no model of ours has met."""
    known = [read_crystals(data / "mp.parquet").compositions.keys()]
    known += [train.load_model(run.model).fitted_compositions for run in OURS]
    step = truth["material_id"].str.split("-").list.get(1).cast(int)
    subsets = {f"step {n}": truth.filter(step == n) for n in range(1, 6)}
    subsets["new compositions"] = truth.filter(~np.isin(parse_formulas(formulas).keys(), np.concatenate(known)))
    rows = [
        [entry.label, *(screen.evaluate(subset, subset, column=column)["f1"] for subset in subsets.values())]
        for column, entry in entries.items()
    ]
    return markdown(["F1", *subsets], [*rows, ["rows", *map(len, subsets.values())]])


def hulls_table(truth: pl.DataFrame, formulas: pl.Series, data: Path) -> str:
    """`stable_pred` as each hull would give it."""
    stable, compositions = (truth["e_above_hull"].round(3) <= 0).to_numpy(), parse_formulas(formulas)
    hulls = {"2022": screen.load_hull(data / "mp_hull_2022.csv"), "embedded": screen.load_hull("embedded")}
    rows = []
    for run in OURS:
        for name, hull in hulls.items():
            called = truth[run.name].to_numpy() <= hull.energy(compositions)
            hits = (stable & called).sum()
            rows.append([f"`{run.name}`", name, 2 * hits / (stable.sum() + called.sum()), hits / called.sum()])
    return markdown(["model", "hull", "F1 of `stable_pred`", "precision"], rows)


def calibration_table(truth: pl.DataFrame, runs: dict[str, pl.DataFrame], top_k: int) -> str:
    """How well each run's spread covers its errors, and the hits that its best rows promise and hold."""
    table = []
    for name, predictions in runs.items():
        rows = truth.join(predictions, on="material_id").drop_nulls("p_stable").sort("p_stable", descending=True)
        chances, stable = rows["p_stable"].to_numpy(), (rows["e_above_hull"].round(3) <= 0).to_numpy()
        covered = ((rows["e_form_pred"] - rows["e_form"]).abs() <= 2 * rows["e_form_std"]).mean()
        hits = [round(counted.sum()) for counted in (chances[:top_k], stable[:top_k], chances, stable)]
        table.append([f"`{name}`", covered, calibration_error(chances, stable), *hits])
    shortlist = [f"best {top_k:,} promise", "hold"]
    return markdown(["model", "within 2 `e_form_std`", "calibration error", *shortlist, "all promise", "hold"], table)


def draw(truth: pl.DataFrame, entries: dict[str, Entry]) -> None:
    """F1 against size and against computing time."""
    figure = Figure((10, 4.2), layout="constrained")
    titles = {"parameters": "parameters", "hours": "hours for all of WBM"}
    axes = dict(zip(titles, figure.subplots(1, 2), strict=True))
    for column, entry in entries.items():
        f1 = screen.evaluate(truth, truth, column=column)["f1"]
        place = {"xytext": (0, -14 if entry.label_below else 6), "textcoords": "offset points", "ha": "center"}
        for field, axis in axes.items():
            if x := getattr(entry, field):
                axis.scatter(x, f1, color="C0" if column in PUBLISHED else "C1", marker="s" if entry.relaxes else "o")
                axis.annotate(entry.label.strip("`"), (x, f1), **place)
    for field, axis in axes.items():
        axis.set(xscale="log", xlabel=titles[field], ylabel="F1", ylim=(0.3, 0.95))
        axis.margins(x=0.2)
    figure.savefig(DOCS / "discovery.png", dpi=90)


def main(folder: str) -> None:
    data = Path(folder)
    truth = pl.read_parquet(data / "wbm_dev_truth.parquet")
    entries, runs = {}, {}
    for run in OURS:
        runs[run.name], entries[run.name] = predict(run, data, truth["material_id"])
        energies = runs[run.name].select("material_id", pl.col("e_form_pred").alias(run.name))
        truth = truth.join(energies, on="material_id", maintain_order="left")
    entries |= {column: entry for column, entry in PUBLISHED.items() if column in truth.columns}
    default = truth.join(runs[OURS[0].name], on="material_id", maintain_order="left")
    share = TOP / len(runs[OURS[0].name])
    draw(truth, entries)
    fill(
        "discovery.md",
        scores=scores_table(truth, entries, runs, round(share * len(truth))),
        subsets=subsets_table(truth, entries, default["formula"], data),
        hulls=hulls_table(truth, default["formula"], data),
        calibration=calibration_table(truth, runs, round(share * len(truth))),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
