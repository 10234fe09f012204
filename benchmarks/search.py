"""How often `screen search` finds a stable ternary from its three elements, and what that costs.

python benchmarks/search.py left-out DATA [N]   Materials Project's, taken out of the hull and the library's fit
python benchmarks/search.py tuning DATA [N]     other such cases, for choosing the weights of a search
python benchmarks/search.py wbm DATA [N]        WBM's
python benchmarks/search.py explored DATA       the deepest find where there should be none
"""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
import polars as pl

import screen
from featurize import parse_formulas, read_crystals
from featurize.crystals.formulas import reduced_formulas
from screen.candidates.library import Library, load_library
from screen.candidates.systems import subsystem_name
from screen.hulls.hull import Hull

FOUND = 0.025  # eV/atom above DFT
N_TUNING = 60
N_LEFT_OUT = 200
EXPLORED = ("Ti-O", "Ni-Al", "Na-Cl", "Li-Fe-O")


def ternaries(table: pl.DataFrame) -> pl.DataFrame:
    """One ternary of each system, in a random order that stays the same."""
    content = parse_formulas(table["formula"])
    systems = [subsystem_name(tuple(one)) for one in np.split(content.elements, content.offsets[1:-1])]
    table = table.with_columns(formula=reduced_formulas(content), system=pl.Series(systems), key=content.keys())
    table = table.filter(content.n_elements == 3)
    return table[np.random.default_rng(0).permutation(len(table))].unique("system", keep="first", maintain_order=True)


def left_out(data: Path) -> tuple[pl.DataFrame, Hull, Library]:
    """The cases, and the hull and the library without any structure of their formulas."""
    cases = ternaries(pl.read_csv(data / "mp_hull_2022.csv"))[: N_TUNING + N_LEFT_OUT]
    hull = screen.load_hull(data / "mp_hull_2022.csv")
    kept = np.flatnonzero(~np.isin(hull.phases.keys(), cases["key"]))
    path = Path(tempfile.gettempdir()) / "prototypes-left-out.parquet"
    if not path.exists():
        from scripts.fit_prototypes import fit

        table = pl.read_parquet(data / "mp.parquet").filter(pl.col("species").list.n_unique() <= 3)
        fit(table.filter(~np.isin(read_crystals(table).compositions.keys(), cases["key"]))).write_parquet(path)
    return cases, replace(hull, phases=hull.phases.take(kept), e_form=hull.e_form[kept]), load_library(path)


def stable_in_wbm(data: Path) -> pl.DataFrame:
    truth = pl.read_parquet(data / "wbm_dev_truth.parquet").filter(pl.col("e_above_hull") <= 0)
    table = truth.join(pl.read_parquet(data / "wbm_initial.parquet"), on="material_id", maintain_order="left")
    return ternaries(table.with_columns(formula=reduced_formulas(read_crystals(table).compositions)))


def score(cases: pl.DataFrame, hull: Hull) -> None:
    screen.search("Na-Cl", hull=hull, effort=0.05)  # starts JAX and loads the kernels
    n_found = 0
    seconds = []
    for system, formula, e_form in cases.select("system", "formula", "e_form").iter_rows():
        started = time.process_time()
        rows = screen.search(system, hull=hull)
        seconds.append(time.process_time() - started)
        above = (rows.filter(formula=formula, flags="")["e_form_pred"] - e_form).min()
        n_found += above is not None and above <= FOUND
        print(formula, "not relaxed" if above is None else f"{above:+.3f}", f"{seconds[-1]:.1f} s", flush=True)
    print(
        f"Found {n_found} of {len(cases)}. CPU seconds a system: mean {np.mean(seconds):.1f}, most {max(seconds):.1f}"
    )


def main(task: str, folder: str, count: str | None = None) -> None:
    data = Path(folder)
    if task == "explored":
        for system in EXPLORED:
            rows = screen.search(system).filter(flags="").sort("e_above_hull_pred")
            print(system, *rows.select("formula", "e_above_hull_pred").row(0))
    elif task == "wbm":
        score(stable_in_wbm(data)[: int(count or 30)], screen.load_hull())
    else:
        cases, hull, library = left_out(data)
        cases = cases[:N_TUNING] if task == "tuning" else cases[N_TUNING:]
        with patch("screen.searches.searching.load_library", lambda: library):
            score(cases[: int(count or 100)], hull)


if __name__ == "__main__":
    main(*sys.argv[1:])
