"""Score our models and six published ones on the same WBM rows, and fill docs/discovery.md.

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
from screen.predictions.stability import BLIND_SHARE, p_stable_if_blind
from train.networks.functional import Network

OURS = ("site-irnet-mp", "irnet-mp")


class Entry(NamedTuple):
    """A model, with its parameters and, where known, its hours for all of WBM."""

    label: str
    parameters: int
    hours: float | None
    relaxes: bool = False


#: Parameters are from Matbench Discovery's model cards, and hours from its published runs.
PUBLISHED = {
    "pred_voronoi_rf": Entry("Voronoi RF", 26_243_464, 31),
    "pred_megnet": Entry("MEGNet", 167_761, None),
    "pred_alignn": Entry("ALIGNN", 4_026_753, None),
    "pred_esnet": Entry("ESNet", 5_429_033, None),
    "pred_chgnet": Entry("CHGNet", 412_525, 142, relaxes=True),
    "pred_mace_mp_0": Entry("MACE-MP-0", 4_688_656, 112, relaxes=True),
}


def predict(name: str, data: Path) -> tuple[pl.DataFrame, Entry]:
    """All of WBM through the command, timed as a whole process."""
    with tempfile.TemporaryDirectory() as scratch:
        words = ("screen", "run", data / "wbm_initial.parquet", "--model", name, "--hull", data / "mp_hull_2022.csv")
        seconds, _ = command(*words, "-o", out := Path(scratch, "p.parquet"))
        model = train.load_model(name)
        size = sum(model.weights[key].size for key in Network(model.architecture).trainable)
        return pl.read_parquet(out), Entry(f"`{name}`", size, seconds / 3600)


def calibration_rows(rows: pl.DataFrame, share: float) -> list[list[object]]:
    """Promised and found hits, as WBM is and with its stable rows thinned to a blind enumeration's."""
    chances, stable = rows["p_stable"].to_numpy(), (rows["e_above_hull"].round(3) <= 0).to_numpy()
    kept = BLIND_SHARE / (1 - BLIND_SHARE) * (~stable).sum() / stable.sum()
    thin = ~stable | (np.random.default_rng(0).random(len(stable)) < kept)
    cases = {
        "as it is": (chances, stable),
        "thinned to 1%": (chances[thin], stable[thin]),
        "thinned, with the blind prior": (p_stable_if_blind(chances[thin]), stable[thin]),
    }
    table = []
    for label, (promised, found) in cases.items():
        best = np.argsort(-promised)[: round(share * len(promised))]
        table.append(
            [label, calibration_error(promised, found), len(best), round(promised[best].sum()), int(found[best].sum())]
        )
    return table


def draw(entries: dict[str, Entry], f1: dict[str, float]) -> None:
    figure = Figure((10, 3.8), layout="constrained")
    for axis, field, title in zip(
        figure.subplots(1, 2), ("parameters", "hours"), ("parameters", "hours for all of WBM"), strict=True
    ):
        for column, entry in entries.items():
            if x := getattr(entry, field):
                axis.scatter(
                    x, f1[column], color="C1" if column in OURS else "C0", marker="s" if entry.relaxes else "o"
                )
                below = column in ("pred_esnet", OURS[0])  # Their neighbours' labels are above.
                place = {"xytext": (0, -14 if below else 6), "textcoords": "offset points", "ha": "center"}
                axis.annotate(entry.label.strip("`"), (x, f1[column]), **place)
        axis.set(xscale="log", xlabel=title, ylabel="F1", ylim=(0.3, 0.72))
        axis.margins(x=0.25)
    figure.savefig(DOCS / "discovery.png", dpi=90)


def main(folder: str) -> None:
    data = Path(folder)
    truth, candidates = (pl.read_parquet(data / "wbm_dev_truth.parquet"), pl.read_parquet(data / "wbm_initial.parquet"))
    entries, runs, share = {}, {}, 10_000 / len(candidates)
    for name in OURS:
        runs[name], entries[name] = predict(name, data)
        truth = truth.join(runs[name].select("material_id", pl.col("e_form_pred").alias(name)), on="material_id")
    entries |= PUBLISHED
    top_k = round(share * len(truth))
    keys = parse_formulas(truth.join(runs[OURS[0]], on="material_id", maintain_order="left")["formula"]).keys()
    seen = [
        read_crystals(data / "mp.parquet").compositions.keys(),
        *(train.load_model(name).fitted_compositions for name in OURS),
    ]
    step = truth["material_id"].str.split("-").list.get(1).cast(int)
    subsets = {f"step {n}": truth.filter(step == n) for n in range(1, 6)}
    subsets["new compositions"] = truth.filter(~np.isin(keys, np.concatenate(seen)))

    main_table, by_subset, f1 = [], [], {}
    for column, entry in entries.items():
        scores = screen.evaluate(truth, truth, column=column, top_k=top_k)
        by_chance = (
            screen.evaluate(runs[column], truth, top_k=top_k, rank_by="p_stable")["top_k"] if column in runs else {}
        )
        f1[column], time = (
            scores["f1"],
            entry.hours and (f"{entry.hours:g} h" if entry.hours > 1 else f"{3600 * entry.hours:.0f} s"),
        )
        label = entry.label + " (relaxes)" * entry.relaxes
        main_table.append(
            [
                label,
                f1[column],
                f"{scores['daf']:.2f}",
                scores["mae"],
                scores["top_k"]["precision"],
                by_chance.get("precision"),
                entry.parameters,
                time,
            ]
        )
        by_subset.append(
            [entry.label, *(screen.evaluate(rows, rows, column=column)["f1"] for rows in subsets.values())]
        )
    by_subset.append(["rows", *map(len, subsets.values())])

    by_hull, dev = [], candidates.join(truth.select("material_id"), on="material_id")
    for name in OURS:
        for hull, found in (("2022", runs[name]), ("embedded", screen.run(dev, model=name))):
            rows = truth.join(found, on="material_id")
            stable, called = rows["e_above_hull"].round(3) <= 0, rows["stable_pred"]
            hits = (stable & called).sum()
            by_hull.append([f"`{name}`", hull, 2 * hits / (stable.sum() + called.sum()), hits / called.sum()])
    draw(entries, f1)
    fill(
        "discovery.md",
        scores=markdown(
            ["model", "F1", "DAF", "MAE", "top-10k precision", "by `p_stable`", "parameters", "all of WBM"], main_table
        ),
        subsets=markdown(["F1", *subsets], by_subset),
        hulls=markdown(["model", "hull", "F1 of `stable_pred`", "precision"], by_hull),
        calibration=markdown(
            ["WBM", "calibration error", "shortlist", "promised", "stable"],
            calibration_rows(truth.join(runs[OURS[0]], on="material_id"), share),
        ),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
