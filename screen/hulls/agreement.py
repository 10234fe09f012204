"""Whether a table's energies are on the mp2020 scale, judged against the embedded hull."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from featurize.crystals.arrays import Bools, Floats
from featurize.crystals.compositions import Compositions
from screen.hulls.embedded import embedded_hull
from screen.hulls.hull import Hull
from screen.hulls.offsets import find_offsets, holds_each

#: The formulas that it takes to judge a table, and the members that it takes to judge a family.
LEAST_SHARED, _LEAST_FAMILY = 10, 3
#: eV/atom. On one scale, the median difference in each family of compounds is within this.
_LARGEST_MEDIAN = 0.02
#: eV/atom. Between releases, up to 2% of the formulas differ by more than this.
FAR = 0.05
#: On one scale, no more than these shares of all the formulas and of any one family do.
LARGEST_FAR_SHARE, _LARGEST_FAR_SHARE_OF_FAMILY = 0.1, 0.25
#: eV/atom. A larger offset is another scheme of corrections: the largest known change of a reference is 0.084.
_LARGEST_OFFSET = 0.15
#: A family's members hold an element of each of its groups.
_FAMILIES = {
    "formulas": [],
    "oxides": ["O"],
    "oxides of Fe, Ni or Mo": ["O", "Fe Ni Mo"],  # Correction schemes differ most in their U terms.
    "fluorides and chlorides": ["F Cl"],
    "bromides and iodides": ["Br I"],
    "chalcogenides": ["S Se Te"],
}
#: The embedded table is no yardstick for these: it puts sulfates about 0.1 eV/atom below later releases.
_OXIDISED_SULFUR = ["S", "O F Cl Br I N"]


@dataclass(frozen=True)
class Agreement:
    """A table beside the embedded one, once any other elemental references are undone."""

    compositions: Compositions  #: those compared
    residuals: Floats  #: the table's energies less the embedded ones
    offsets: Floats  #: eV/atom by atomic number, to take off the table's energies

    @classmethod
    def of(cls, compositions: Compositions, differences: Floats) -> Self:
        """From a table's energies less the embedded ones."""
        offsets, release = find_offsets(compositions, differences)
        if np.abs(offsets).max() > _LARGEST_OFFSET:
            offsets = np.zeros_like(offsets)
        return cls(compositions, differences - compositions.mean(offsets + release), offsets)

    def lack_of_evidence(self) -> str | None:
        """Why too little was compared to vouch for the table; None if enough was."""
        n_shared, n_oxides = len(self.residuals), holds_each(self.compositions, _FAMILIES["oxides"]).sum()
        if n_shared >= LEAST_SHARED and n_oxides >= _LEAST_FAMILY:
            return None
        return f"it shares only {n_shared} formulas ({n_oxides} oxides) with the embedded mp2020 table"

    def disagreement(self) -> str | None:
        """How the table is off the scale, in its middle or in its spread; None if it is not seen to be."""
        if len(self.residuals) < LEAST_SHARED:
            return None
        for family, groups in _FAMILIES.items():
            sizes = np.abs(self.residuals[holds_each(self.compositions, groups)])
            if len(sizes) < _LEAST_FAMILY:
                continue
            if (median := np.median(sizes)) > _LARGEST_MEDIAN:
                return f"its {family} differ from the embedded mp2020 table's by a median of {median:.3f} eV/atom"
            if exceeds(far := sizes > FAR, _LARGEST_FAR_SHARE_OF_FAMILY if groups else LARGEST_FAR_SHARE):
                return (
                    f"{far.mean():.0%} of its {family} differ from the embedded mp2020 table's "
                    f"by more than {FAR} eV/atom"
                )
        return None


def shared_formulas(hull: Hull) -> tuple[Compositions, Floats]:
    """The formulas to compare, and the hull's lowest energy for each less the embedded one."""
    shared = hull.lowest_energies().join(embedded_hull().lowest_energies().drop_nans(), on="key").sort("key")
    shared = shared.filter(comparable(hull.phases)[shared["phase"].to_numpy()])
    return hull.phases.take(shared["phase"].to_numpy()), (shared["e_form"] - shared["e_form_right"]).to_numpy()


def comparable(compositions: Compositions) -> Bools:
    """The compounds for which the embedded table can be trusted."""
    return (compositions.n_elements > 1) & ~holds_each(compositions, _OXIDISED_SULFUR)


def exceeds(marked: Bools, share: float) -> bool:
    """Whether more than this share is marked, by two standard errors."""
    return bool(marked.mean() > share + 2 * np.sqrt(share * (1 - share) / len(marked)))
