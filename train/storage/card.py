"""What people read in a model folder: the card and the learning curve."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.io.output import replacing, write_table
from train.storage.history import History
from train.storage.model import Model


def scores(errors: Floats) -> dict[str, Any]:
    """The size, MAE and RMSE of a set of errors."""
    if not len(errors):
        return {"rows": 0}
    mae, rmse = float(np.abs(errors).mean()), float(np.sqrt(np.square(errors).mean()))
    return {"rows": len(errors), "mae": round(mae, 5), "rmse": round(rmse, 5)}


def base_for_card(base: Model) -> dict[str, Any]:
    """The record of the model that another started from."""
    return {"name": Path(base.name).name, "digest": base.digest, "card": base.card}


def write_card(model: Model, history: History, folder: Path) -> None:
    """CARD.md, the learning curve by epoch and by step, and its plot."""
    sections = [f"# {folder.resolve().name}", f"Formation energy in eV/atom, on the `{model.energy_scale}` scale."]
    for title, content in model.card.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1, ensure_ascii=False)
        sections += [f"## {title.replace('_', ' ').capitalize()}", "\n".join(f"    {x}" for x in text.splitlines())]
    with replacing(folder / "CARD.md") as path:
        path.write_text("\n\n".join(sections) + "\n", "utf-8")
    steps = np.array(history.step_mae)
    curve = pl.DataFrame(
        {
            "epoch": range(1, history.epoch + 1),
            "step": history.epoch_ends,
            "train_mae": [part.mean() for part in np.split(steps, history.epoch_ends)[:-1]],
            "validation_mae": history.validation_mae,
        }
    )
    write_table([curve.with_columns(pl.col(pl.Float64).round(6))], folder / "learning_curve.csv")
    write_table([pl.DataFrame({"train_mae": steps}).with_row_index("step", 1)], folder / "steps.csv")
    _plot(curve, folder / "learning_curve.html")


def _plot(curve: pl.DataFrame, path: Path) -> None:
    import plotly.graph_objects as go

    lines = [go.Scatter(x=curve["epoch"].to_list(), y=curve[name].to_list(), name=name) for name in curve.columns[2:]]
    layout = {"xaxis_title": "epoch", "yaxis_title": "MAE (eV/atom)", "yaxis_type": "log", "template": "plotly_white"}
    with replacing(path) as temporary:
        go.Figure(lines, layout).write_html(temporary)
