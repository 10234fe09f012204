"""Have the force field label candidates for the one pass to learn from. `scripts/rebuild_models.sh` runs it.

    python -m scripts.make_labels DATA_FOLDER LABELS_FOLDER MODEL N_BATCHES

Each batch is proposed, thinned by what MODEL says of it, and relaxed into a file of `screen relax`
output. Batches that the folder holds are kept, so a killed run resumes, and a later round asks for more
batches with a better model.
"""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import screen
from featurize import Crystals, parse_formulas, read_crystals
from featurize.crystals.arrays import Ints, row_of_each
from featurize.crystals.compositions import scramble
from featurize.crystals.elements import N_ELEMENTS
from featurize.io.output import write_table
from featurize.io.structures.columnar import native_columns
from scripts.proposals import Parents, Proposer
from train.data.dataset import among


class Kind(NamedTuple):
    """One kind of batch. A proposal is kept with the chance exp(-distance to the hull / (reach + its spread))."""

    name: str  #: a method of `Proposer`
    n_proposed: int
    reach: float  #: eV/atom
    least_chance: float  #: so that the model also meets what it is sure to reject
    max_steps: int


SUBSTITUTED = Kind("substituted", 32_000, 0.1, 0.08, 25)
DECORATED = Kind("decorated", 40_000, 0.1, 0.03, 25)
RATTLED = Kind("rattled", 1500, 0.2, 0.3, 40)
LARGE = Kind("large", 400, 0.08, 0.08, 40)
CYCLE = (*[SUBSTITUTED] * 6, *[DECORATED] * 2, RATTLED, LARGE)
#: eV/atom. Looser than `screen relax`'s default: for the one pass, more labels are worth more than finer ones.
TOLERANCE = 0.01

_DISTANCE = pl.col("e_above_hull_pred")
_IS_MISSED = (_DISTANCE < 0.05) & (pl.col("e_form_one_pass") - pl.col("e_form_pred") > 0.08)
#: Finds to go on from: stable ones, and nearly stable ones that the model missed. The deepest lie in gaps of the hull.
_IS_PARENT = (
    (pl.col("flags") == "")
    & pl.col("kind").is_in([SUBSTITUTED.name, DECORATED.name])
    & (_DISTANCE.is_between(-0.3, 0.01) | _IS_MISSED & (_DISTANCE > 0))
)


def forbidden_compositions(data: Path) -> Ints:
    """Those that DFT has labelled already, and those that models are scored on."""
    perovskites = pl.read_csv(data / "abo3_oqmd.csv").select(pl.col("A") + pl.col("B") + "O3").to_series()
    measured = pl.read_csv(data / "expt_kim2017.csv")["formula"]
    tables = [read_crystals(data / name).compositions for name in ("mp.parquet", "wbm_initial.parquet")]
    tables += [parse_formulas(perovskites), parse_formulas(measured)]
    return np.unique(np.concatenate([table.keys() for table in tables]))


def identities(crystals: Crystals, kind: Kind) -> Ints:
    """A hash that is equal for candidates that would teach the same. Decorations differ by which site has what."""
    if kind is DECORATED:
        site = np.arange(len(crystals.species)) - crystals.offsets[row_of_each(crystals.offsets)]
        return np.asarray(np.add.reduceat(scramble(site * N_ELEMENTS + crystals.species), crystals.offsets[:-1]))
    keys = crystals.compositions.keys() + scramble(crystals.n_sites)
    return scramble(keys) if kind is RATTLED else keys


class Labeller:
    """Makes batches, each new in view of those before it."""

    def __init__(self, data: Path, model: str):
        self._proposer = Proposer.from_table(pl.read_parquet(data / "mp.parquet"))
        self._forbidden = forbidden_compositions(data)
        self._options = {"model": model, "hull": screen.load_hull(data / "mp_hull_2022.csv")}
        self._done = np.zeros(0, np.uint64)

    def batch(self, number: int) -> pl.DataFrame:
        """The relaxed rows, with their `kind`."""
        rng = np.random.default_rng(number)
        kind = CYCLE[number % len(CYCLE)]
        candidates = self._new(getattr(self._proposer, kind.name)(kind.n_proposed, rng), kind)
        said = screen.run(candidates, **self._options)
        chance = (-_DISTANCE.clip(0) / (kind.reach + pl.col("e_form_std"))).exp().clip(kind.least_chance)
        kept = said.select((chance > rng.random(len(said))) & ~pl.col("flags").str.contains("vacuum")).to_series()
        relaxed = screen.relax(candidates.filter(kept), tolerance=TOLERANCE, max_steps=kind.max_steps, **self._options)
        return relaxed.lazy().with_columns(kind=pl.lit(kind.name)).collect()

    def remember(self, batch: pl.DataFrame) -> None:
        """Never propose these again, and go on from the finds among them."""
        self._done = np.union1d(self._done, batch["material_id"].cast(pl.UInt64))
        if len(finds := batch.filter(_IS_PARENT & pl.col("relaxed"))):
            self._proposer.go_on_from(Parents.of(read_crystals(finds)))

    def _new(self, crystals: Crystals, kind: Kind) -> pl.DataFrame:
        content = crystals.compositions
        names = identities(crystals, kind)
        wanted = ~among(names, self._done) & ~among(content.keys(), self._forbidden)
        wanted &= (content.n_elements > 1) & ~content.holds_any(~self._proposer.common)
        rows = native_columns(crystals).with_columns(material_id=pl.Series(names).cast(pl.String))
        return rows.filter(wanted).unique("material_id", keep="first", maintain_order=True)


def main(data: str, folder: str, model: str, n_batches: str) -> None:
    labeller = Labeller(Path(data), model)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(int(n_batches)):
        path = Path(folder, f"{number:05d}.parquet")
        if not path.exists():
            write_table([labeller.batch(number)], path)
        labeller.remember(pl.read_parquet(path))


if __name__ == "__main__":
    main(*sys.argv[1:])
