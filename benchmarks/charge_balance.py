"""What `--charge-balanced` keeps of real ionic compounds and of blind enumerations.

python benchmarks/charge_balance.py mp.parquet
"""

import sys

import numpy as np
import polars as pl

import screen
from featurize import parse_formulas
from featurize.crystals.arrays import offsets_of
from featurize.crystals.charges import is_charge_balanced
from featurize.crystals.compositions import Compositions
from featurize.crystals.elements import NUMBERS
from screen.candidates.balance import AllowedStates

ANIONS = [NUMBERS[symbol] for symbol in ("O", "F", "Cl", "Br", "I", "S", "Se", "Te", "N")]
BLIND = {"perovskite": ["metals", "metals", "O,halogens"], "spinel": ["metals", "metals", "chalcogens"]}


def stable_ionic(path: str) -> Compositions:
    """The cells on the hull whose most electronegative element is one of ANIONS."""
    species = pl.read_parquet(path).filter(pl.col("e_above_hull") == 0)["species"]
    cells = Compositions.tally(species.explode().to_numpy(), offsets_of(species.list.len().to_numpy()))
    ionic = np.isin(cells.elements[cells.offsets[1:] - 1], ANIONS) & (cells.n_elements > 1)
    return cells.take(np.flatnonzero(ionic))


def report(name: str, size: int, kept: float, cells: Compositions) -> None:
    print(f"{name}: {size:,} rows, {kept:.1%} kept; {is_charge_balanced(cells).mean():.1%} by common states alone")


def main() -> None:
    real = stable_ionic(sys.argv[1])
    report("stable ionic compounds", len(real), AllowedStates.of().balance(real).mean(), real)
    for prototype, elements in BLIND.items():
        formulas = screen.enumerate_candidates(prototype, elements)["formula"]
        n_kept = len(screen.enumerate_candidates(prototype, elements, charge_balanced=True))
        report(f"{prototype} {' '.join(elements)}", len(formulas), n_kept / len(formulas), parse_formulas(formulas))


if __name__ == "__main__":
    main()
