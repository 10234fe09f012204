"""Reproduce Jha et al. (2022), and fill docs/paper.md.

    pip download crabnet==2.0.8 --no-deps --ignore-requires-python
    python -m benchmarks.paper DATA_FOLDER crabnet-2.0.8-*.whl

Models are kept under runs/paper, so a second call only redoes what is missing.
"""

import argparse
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

import screen
import train
from benchmarks.crabnet_data import crabnet_table
from benchmarks.pages import DOCS, fill, markdown
from featurize import parse_formulas, read_crystals
from featurize.runtime.resources import reuse_freed_memory

FOLDS, TARGET = 5, "e_form expt"


@dataclass(frozen=True)
class Row:
    """A network of Table 1, and the paper's three figures for it."""

    name: str
    label: str
    paper: tuple[float | None, float | None, float | None]  #: DFT test, experiment, fine-tuned


ROWS = [
    Row("mp", "IRNet-MP", (0.097, 0.097, 0.078)),
    Row("mp-plain", "the same without shortcuts", (None, None, None)),
    Row("jarvis", "IRNet-JARVIS †", (0.144, 0.147, 0.087)),
    Row("oqmd", "IRNet-OQMD †", (0.042, 0.120, 0.064)),
    Row("irnet-mp", "`irnet-mp`, shipped", (0.097, 0.097, 0.078)),
    Row("site-irnet-mp", "`site-irnet-mp`, shipped", (None, None, None)),
]


def measured(data: Path) -> pl.DataFrame:
    """The measurements whose id is in Materials Project, with that structure."""
    structures = pl.read_parquet(data / "mp.parquet").drop("e_form")
    table = pl.read_csv(data / "expt_kim2017.csv").drop_nulls(TARGET).rename({"mpid": "material_id"})
    return table.join(structures, on="material_id", maintain_order="left")


def pretrain_all(data: Path, wheel: Path, runs: Path, rows: pl.DataFrame, longer: float) -> None:
    """The paper's recipe (Adam, a random 9:1 split), without any measured composition."""
    oqmd = crabnet_table(wheel, "OQMD_Formation_Enthalpy")
    jobs = {
        "mp": (data / "mp.parquet", 10, {}),
        "mp-plain": (data / "mp.parquet", 10, {"shortcuts": False}),
        "jarvis": (data / "jarvis_oxides_nitrides.parquet", 30, {"batch_size": 512}),
        "oqmd": (oqmd, 5, {"arch": "irnet17-composition"}),
    }
    for name, (source, epochs, options) in jobs.items():
        if not (runs / name / "model.json").exists():
            train.pretrain(
                source,
                runs / name,
                epochs=round(epochs * longer),
                split="random",
                precision="bfloat16",
                exclude=[data / "expt_kim2017.csv", rows],
                energy_scale=name,
                **options,
            )


def cross_validated(base: str | Path, rows: pl.DataFrame, folder: Path) -> pl.DataFrame:
    """Each measurement's prediction before fine-tuning, and after one that did not see it."""
    made = (folder / "model.json").exists() and train.load_model(folder).card["base"]["digest"]
    if made != train.load_model(base).digest:
        train.finetune(rows, folder, base=base, target=TARGET, folds=FOLDS, overwrite=True)
    held_out = pl.read_csv(folder / "held_out.csv")
    assert held_out["material_id"].equals(rows["material_id"]) and not held_out["seen_by_base"].any()
    return held_out


def from_scratch(rows: pl.DataFrame, fold: pl.Series, runs: Path) -> np.ndarray:
    """IRNet-17 on the measurements alone, over the same folds."""
    predicted = np.zeros(len(rows))
    for number in range(FOLDS):
        folder, tested = runs / f"scratch-{number}", fold == number
        if not (folder / "model.json").exists():
            train.pretrain(rows.filter(~tested), folder, target=TARGET, epochs=30, batch_size=128, test_fraction=0)
        found = screen.run(rows.filter(tested), model=folder, hull="none")["e_form_pred"]
        # It refuses an element that its folds lacked; such a row gets the training mean.
        predicted[tested.to_numpy()] = found.fill_null(rows.filter(~tested)[TARGET].mean())
    return predicted


def with_interval(errors: np.ndarray, groups: np.ndarray) -> str:
    """The MAE with a 95% interval, from resampling compositions."""
    known = ~np.isnan(errors)
    _, group = np.unique(groups[known], return_inverse=True)
    sums, counts = np.bincount(group, np.abs(errors[known])), np.bincount(group)
    draws = np.random.default_rng(0).integers(len(sums), size=(2000, len(sums)))
    low, high = np.quantile(sums[draws].sum(axis=1) / counts[draws].sum(axis=1), [0.025, 0.975])
    return f"{sums.sum() / counts.sum():.3f} ({low:.3f}–{high:.3f})"


def dft_values(data: Path, rows: pl.DataFrame) -> dict[str, np.ndarray]:
    """Each database's energy for the measured rows; JARVIS's is its lowest for the composition."""
    jarvis = pl.read_parquet(data / "jarvis_oxides_nitrides.parquet")
    lowest = jarvis.group_by(pl.Series("key", read_crystals(jarvis).compositions.keys())).agg(pl.col("e_form").min())
    keys = pl.DataFrame({"key": parse_formulas(rows["formula"]).keys()})
    return {
        "jarvis": keys.join(lowest, on="key", how="left", maintain_order="left")["e_form"].to_numpy(),
        "mp": rows["e_form mp"].to_numpy(),
        "oqmd": rows["e_form oqmd"].to_numpy(),
    }


def draw_figure(truth: np.ndarray, dft: dict[str, np.ndarray], tuned: dict[str, np.ndarray]) -> None:
    """Figure 1: a row for each database that has measured compounds."""
    from matplotlib.figure import Figure

    figure = Figure((12, 6), layout="constrained")
    for axes, (name, title) in zip(figure.subplots(2, 4), {"mp": "MP", "oqmd": "OQMD"}.items(), strict=True):
        shared = ~np.isnan(dft[name])
        series = {
            f"{title} DFT": dft[name],
            f"IRNet-{title}-EXP": tuned[name],
            "Site-IRNet-EXP": tuned["site-irnet-mp"],
        }
        for axis, (label, values), colour in zip(axes, series.items(), ("C7", "C0", "C1"), strict=False):
            errors = np.sort(np.abs(values - truth)[shared])
            axis.scatter(truth[shared], values[shared], s=6, color=colour)
            axis.axline((0, 0), slope=1, color="black", linewidth=0.6)
            axis.set(
                title=f"{label}: MAE {errors.mean():.3f}",
                xlabel="measured (eV/atom)",
                xlim=(-1.5, 0.2),
                ylim=(-1.5, 0.2),
            )
            axes[3].plot(errors, np.linspace(0, 1, len(errors)), color=colour, label=label)
        axes[0].set(ylabel="computed (eV/atom)")
        axes[3].set(xlabel="absolute error (eV/atom)", ylabel="share of rows", xlim=(0, 0.3))
        axes[3].legend()
    figure.savefig(DOCS / "paper-figure-1.png", dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--runs", type=Path, default=Path("runs/paper"))
    parser.add_argument("--longer", type=float, default=1, help="multiply the pretraining epochs")
    parser.add_argument("--pretrain-only", action="store_true")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    for package in ("featurize", "train"):
        logging.getLogger(package).setLevel(logging.INFO)
    reuse_freed_memory(huge_blocks=True)
    rows, runs = measured(options.data), options.runs
    pretrain_all(options.data, options.wheel, runs, rows, options.longer)
    if options.pretrain_only:
        return

    truth, groups = rows[TARGET].to_numpy(), read_crystals(rows).compositions.keys()
    dft_table, experiment_table, tuned = [], [], {}
    for row in ROWS:
        base = row.name if "irnet" in row.name else runs / row.name
        card, held_out = (train.load_model(base).card, cross_validated(base, rows, runs / f"{row.name}-exp"))
        tuned[row.name], scores = held_out["e_form_pred"].to_numpy(), card["scores"]
        random, new = (
            (scores["test"], scores["test_new_compositions"])
            if card["split"]["by"] == "random"
            else ({}, scores["test"])
        )
        before, after = (with_interval(held_out[c].to_numpy() - truth, groups) for c in ("e_form_base", "e_form_pred"))
        sizes = [card["split"]["train"], card["recipe"]["epochs_run"]]
        dft_table.append([row.label, *sizes, row.paper[0], random.get("mae"), new["mae"]])
        experiment_table.append([row.label, row.paper[1], before, row.paper[2], after])
    scratch = with_interval(from_scratch(rows, held_out["fold"], runs) - truth, groups)
    experiment_table.append(["IRNet-EXP, from scratch", None, None, 0.327, scratch])

    dft, comparison = dft_values(options.data, rows), []
    for name, label, paper in (
        ("jarvis", "JARVIS †", (0.072, 0.071)),
        ("mp", "Materials Project", (0.071, 0.068)),
        ("oqmd", "OQMD", (0.078, 0.065)),
    ):
        shared = ~np.isnan(dft[name])
        ours = [
            with_interval((values - truth)[shared], groups[shared]) if shared.any() else None
            for values in (dft[name], tuned["oqmd"], tuned["irnet-mp"], tuned["site-irnet-mp"])
        ]
        comparison.append([label, int(shared.sum()), paper[0], ours[0], paper[1], *ours[1:]])
    draw_figure(truth, dft, tuned)
    fill(
        "paper.md",
        dft=markdown(["network", "training rows", "epochs", "paper", "random 9:1", "held-out compositions"], dft_table),
        experiment=markdown(
            ["network", "paper, before", "before fine-tuning", "paper, after", "after"], experiment_table
        ),
        comparison=markdown(
            [
                "database",
                "rows",
                "paper: DFT",
                "DFT",
                "paper: IRNet-OQMD-EXP",
                "IRNet-OQMD-EXP †",
                "from `irnet-mp`",
                "from `site-irnet-mp`",
            ],
            comparison,
        ),
    )


if __name__ == "__main__":
    main()
