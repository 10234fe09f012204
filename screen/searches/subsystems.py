"""`screen select --relax`: a shortlist's own chemical systems are searched for competitors."""

import hashlib
import io
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl

from featurize.crystals.formulas import parse_formulas
from featurize.errors import InputError
from featurize.io.output import new_record
from featurize.options import option
from featurize.runtime.files import WriteError, read_checked, write_checked
from featurize.runtime.resources import cache_folder
from screen.candidates.library import load_library
from screen.candidates.systems import Subsystem, subsystem_name, subsystems
from screen.competitors.completed import CompletedHull
from screen.competitors.phases import phases_among
from screen.hulls.embedded import MP2020
from screen.pipeline.settings import Settings
from screen.relaxation.options import Relaxation
from screen.relaxation.potential.nequix import load_nequix
from screen.searches.searching import Search
from screen.shortlists.cutting import Shortlist
from train.storage.folder import load_model

log = logging.getLogger(__name__)
EFFORT = 1.0
#: Rows that a search has pushed down make room for rows of other systems, which are searched in their turn.
ROUNDS = 5
#: Sets of elements in one round: some hours on two cores.
MOST_SETS = 10_000


def against_searched_subsystems(
    cut_against: Callable[[CompletedHull], Shortlist], hull: CompletedHull, relaxation: Relaxation
) -> Shortlist:
    """The shortlist, once the hull has the finds in the systems of its rows and in their subsystems."""
    assert hull.dft is not None
    if hull.dft.energy_scale != MP2020:
        raise InputError(
            f"{option('relax', True)} finds competitors on the energy scale '{MP2020}', "
            f"and the hull {hull.dft.name} is on '{hull.dft.energy_scale}'"
        )
    finds = _Finds(relaxation)
    listed = cut_against(hull)
    for _ in range(ROUNDS):
        if not (sets := finds.lacking_for(listed.rows)):
            break
        finds.add(sets)
        listed = cut_against(hull.with_phases(pl.concat(finds.by_set.values())))
    n_cached = len(finds.by_set) - finds.n_searched
    log.info("Searched %s sets of elements for competitors; %s more were cached.", finds.n_searched, n_cached)
    if sets := finds.lacking_for(listed.rows):
        log.warning("After %d rounds, %d sets of elements of the shortlist are still not searched.", ROUNDS, len(sets))
    return listed


class _Finds:
    """Each set of elements is searched against the embedded hull, so that its cached phases serve any hull."""

    def __init__(self, relaxation: Relaxation):
        self._settings = Settings.for_search(relaxation)
        self._library = load_library()
        nequix = load_nequix(relaxation.potential)
        self._covered = nequix.index_of >= 0
        made_by = (nequix.digest, load_model(self._settings.model).digest, self._library.digest, EFFORT)
        identity = hashlib.sha256(repr((made_by, new_record("predictions"))).encode()).hexdigest()[:16]
        self._folder = cache_folder() / "competitors" / identity
        self.by_set: dict[Subsystem, pl.DataFrame] = {}
        self.n_searched = 0

    def lacking_for(self, rows: pl.DataFrame) -> list[Subsystem]:
        """The sets within these rows' systems that the force field covers, and that were not added yet."""
        content = parse_formulas(rows["formula"].unique())
        systems = {tuple(one[self._covered[one]]) for one in np.split(content.elements, content.offsets[1:-1])}
        names = [subsystem_name(one) for one in systems if len(one) > 1]
        sets = [one for one in subsystems(names) if one not in self.by_set] if names else []
        if len(sets) > MOST_SETS:
            raise InputError(
                f"{option('relax', True)} would search {len(sets):,} sets of elements, over the limit of "
                f"{MOST_SETS:,}; shorten the list with {option('top')}"
            )
        return sets

    def add(self, sets: list[Subsystem]) -> None:
        """From the cache, or by a search."""
        for elements in sets:
            if (kept := read_checked(self._file(elements))) is not None:
                self.by_set[elements] = pl.read_parquet(kept)
        left = {subsystem_name(elements): elements for elements in sets if elements not in self.by_set}
        if not left:
            return
        self.n_searched += len(left)
        search = Search(list(left.values()), self._settings, EFFORT, self._library, list(self.by_set.values()))
        for wave in search.waves():
            for (name,), rows in wave.group_by("system"):
                self._keep(left.pop(name), phases_among([rows]))
        for elements in left.values():
            self._keep(elements, phases_among([]))

    def _keep(self, elements: Subsystem, phases: pl.DataFrame) -> None:
        self.by_set[elements] = phases
        content = io.BytesIO()
        phases.write_parquet(content)
        with suppress(OSError, WriteError):  # Without a cache, the next call searches again.
            self._folder.mkdir(parents=True, exist_ok=True)
            write_checked(self._file(elements), content.getvalue())

    def _file(self, elements: Subsystem) -> Path:
        return self._folder / subsystem_name(elements)
