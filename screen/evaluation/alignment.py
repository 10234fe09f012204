"""Truth and predictions brought to one energy scale and one set of elemental references."""

import logging
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.compositions import Compositions
from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.options import option
from screen.evaluation.truth import COLLECTED
from screen.hulls.agreement import FAR, LEAST_SHARED, Agreement, comparable, exceeds, shared_formulas
from screen.hulls.embedded import MP2020, embedded_hull
from screen.hulls.hull import Hull
from screen.hulls.offsets import misfit, typical_size
from screen.hulls.scales import report_offsets
from screen.hulls.tables import ASK_FOR_GGA
from train.storage.model import UNKNOWN_SCALE

log = logging.getLogger(__name__)
#: A truth is off the mp2020 scale if more than this share of its evidence is far off. It is wider than
#: for a hull, because new crystals fall in the embedded hull's gaps.
_LARGEST_FAR_SHARE = 0.25
#: Likewise for rows that a model takes for a known ground state, and is often wrong about.
_LARGEST_MISTAKEN_SHARE = 0.6
#: eV/atom. Rows that the offsets move by less say nothing of which references predictions count from.
_TELLING_SHIFT = 0.005

References = Literal["ours", "the truth's", "unknown"]


@dataclass(frozen=True)
class Scales:
    """What is known of the scales before the truth's energies are looked at."""

    predictions: str  #: recorded, or else that of the hull, or else unknown
    truth: str | None  #: as stated
    references: References  #: those that the predictions count from

    @property
    def may_be_mp2020(self) -> bool:
        """Whether nothing says that the truth is on another scale."""
        return (self.truth or self.predictions) in (MP2020, UNKNOWN_SCALE)

    def check(self, name: str, origin: str) -> None:
        """Refuse predictions that are on another scale than the truth is said, or by default taken, to be."""
        if self.predictions in (self.truth or MP2020, UNKNOWN_SCALE):
            return
        if self.truth:
            raise InputError(f"the energy scale of {name} is '{self.predictions}', and that of {origin} '{self.truth}'")
        raise InputError(
            f"the energy scale of {name} is '{self.predictions}', and {origin} is taken to be on {MP2020}. "
            f"If it is on the predictions' scale, say so with {option('hull_scale', self.predictions)}."
        )


def aligned(rows: pl.DataFrame, scales: Scales, name: str, origin: str) -> pl.DataFrame:
    """The rows with `e_form` and `e_form_pred` on our references, as far as their formulas show others."""
    if not scales.may_be_mp2020 or COLLECTED in rows.columns or not rows["formula"].count():
        return rows
    compositions = parse_formulas(rows["formula"])
    agreement, doubt = _by_hull_energies(rows, compositions) or _by_shared_formulas(rows, compositions)
    if doubt and scales.truth is None:
        if scales.predictions == UNKNOWN_SCALE:
            return rows  # Both may be on a scale of their own.
        raise InputError(
            f"{origin} does not seem to be on the {MP2020} scale of {name}: {doubt}. "
            f"If it is, say so with {option('hull_scale', MP2020)}. {ASK_FOR_GGA}"
        )
    if not agreement.offsets.any():
        return rows
    report_offsets(origin, agreement)
    if len(unreadable := np.flatnonzero((compositions.n_elements == 0) & rows["e_form_pred"].is_not_null().to_numpy())):
        raise InputError(f"{origin}: no readable formula for {rows['material_id'][int(unreadable[0])]!r}")
    shifts = compositions.mean(agreement.offsets)
    errors = (rows["e_form_pred"] - rows["e_form"]).to_numpy()
    rows = rows.with_columns(pl.col("e_form") - shifts)
    references = scales.references
    if references == "unknown":
        references = "the truth's" if _follow_the_truth(errors, shifts) else "ours"
        log.warning("%s does not say which references it counts from; its errors point to %s.", name, references)
    if references == "ours":
        return rows
    return rows.with_columns(pl.col("e_form_pred") - shifts)


def _by_hull_energies(rows: pl.DataFrame, compositions: Compositions) -> tuple[Agreement, str | None] | None:
    """`e_form` less `e_above_hull` is the energy of the truth's own hull, whatever the row's structure."""
    heights = rows["e_above_hull"].to_numpy()
    # A height of exactly zero may have been clipped.
    used = np.flatnonzero(comparable(compositions) & np.isfinite(heights) & (heights != 0))
    floors = (rows["e_form"].to_numpy() - heights)[used]
    differences = floors - embedded_hull().energy(compositions.take(used))
    known = np.isfinite(differences)
    if known.sum() < LEAST_SHARED:
        return None
    agreement = Agreement.of(compositions.take(used[known]), differences[known])
    if exceeds(far := np.abs(agreement.residuals) > FAR, _LARGEST_FAR_SHARE):
        return agreement, f"its hull is more than {FAR} eV/atom from the embedded one at {far.mean():.0%} of its rows"
    return agreement, None


def _by_shared_formulas(rows: pl.DataFrame, compositions: Compositions) -> tuple[Agreement, str | None]:
    """A candidate may lie any height above its formula's ground state, so only two things speak against the scale."""
    agreement = Agreement.of(*shared_formulas(Hull("", MP2020, compositions, rows["e_form"].to_numpy())))
    if len(agreement.residuals) < LEAST_SHARED:
        return agreement, None
    if exceeds(below := agreement.residuals < -FAR, _LARGEST_FAR_SHARE):
        return agreement, f"{below.mean():.0%} of its known formulas lie over {FAR} eV/atom below their ground states"
    predicted = Hull("", MP2020, compositions, rows["e_form_pred"].fill_null(np.inf).to_numpy())
    expected = np.abs(shared_formulas(predicted)[1]) <= FAR
    far = np.abs(agreement.residuals[expected]) > FAR
    if len(far) >= LEAST_SHARED and exceeds(far, _LARGEST_MISTAKEN_SHARE):
        return agreement, f"{far.mean():.0%} of what should be known ground states are over {FAR} eV/atom from them"
    return agreement, None


def _follow_the_truth(errors: Floats, shifts: Floats) -> bool:
    """Whether another program's predictions fit the truth better as it was given than on our references."""
    known = np.isfinite(errors)
    telling = known & (np.abs(shifts) > _TELLING_SHIFT)
    if not telling.any():
        return True
    others = errors[known & ~telling]
    as_given = errors[telling] - (np.median(others) if len(others) >= LEAST_SHARED else 0)
    noise = typical_size(as_given)
    return misfit(as_given, noise) <= misfit(as_given + shifts[telling], noise)
