"""`screen collect`: finished DFT jobs as one table of formation energies on our scale."""

import logging
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import polars as pl

from featurize.crystals.arrays import Floats
from featurize.crystals.formulas import parse_formulas, reduced_formulas
from featurize.errors import InputError
from featurize.io.counting import listed_counts
from featurize.io.output import check_output, write_table
from featurize.io.source import read_crystals
from featurize.io.structures.columnar import native_columns
from featurize.runtime.progress import progress_bar
from featurize.symmetry.space_groups import space_groups
from screen.dft import entries, vasp
from screen.dft.calculation import Calculation
from screen.dft.settings import reference_potentials, remarks_on_potentials, wrong_physics
from screen.energies.corrections import mp2020_corrections
from screen.energies.references import elemental_energies
from screen.hulls.embedded import EMBEDDED, MP2020
from screen.hulls.hull import Hull
from screen.hulls.loading import HullSpec, hull_paths, load_hull
from screen.hulls.scales import check_scales
from screen.predictions.schema import INITIAL_SCHEMA, STRUCTURE_SCHEMA
from train.data.plausibility import PLAUSIBLE

if TYPE_CHECKING:
    from pymatgen.core import Structure
    from pymatgen.core.entries import Entry

log = logging.getLogger(__name__)
#: A folder, a vasprun.xml or a file of entries; or an entry, or its dict.
OneResult: TypeAlias = "str | os.PathLike[str] | Entry | Mapping[str, object]"
_LISTED = 10
#: eV/atom. A phase of an element that lies further below Materials Project's ground state is a failed calculation.
_LOWEST_ELEMENT = -0.1


def collect(
    jobs: "OneResult | Iterable[OneResult]",
    output: str | Path | None = None,
    *,
    hull: HullSpec = EMBEDDED,
    hull_scale: str | Sequence[str] = (),
) -> pl.DataFrame:
    """Check DFT jobs, and give their formation energies with MP2020 corrections.

    Args:
        jobs: Folders with VASP jobs at any depth, `vasprun.xml` files, files of pymatgen entries, or entries.
        output: A parquet or CSV file to write the table to.
        hull: What `e_above_hull` is measured to, in any form that `screen.load_hull` takes.
        hull_scale: The energy scale of hull files that do not record theirs.

    Returns:
        A row for each job. One that failed has a `status`, its reason in `detail`, and no `e_form`.
        The table serves as a `hull`, as a `truth` and for `train.finetune`.
    """
    is_one = isinstance(jobs, str | os.PathLike | Mapping) or not isinstance(jobs, Iterable)
    items = [jobs] if is_one else list(jobs)  # type: ignore[arg-type]
    if output is not None:
        check_output(Path(output), [*items, *hull_paths(hull)])
    reference = load_hull(hull, hull_scale)
    check_scales("the collected jobs", MP2020, reference)
    found = list(_calculations(items))
    if not found:
        raise InputError("there are no jobs to collect")
    with warnings.catch_warnings(action="ignore"):  # of elements without an electronegativity
        potentials = reference_potentials()
        table = _table([_judged(job, potentials) for job in found], reference)
    if output is not None:
        write_table([table], Path(output))
    log.info("\n".join([*_summary(table, reference), *([f"Wrote {output}."] if output else [])]))
    return table


def _calculations(items: Sequence[object]) -> Iterator[Calculation]:
    """Every input is listed before the first vasprun.xml is parsed, so that a mistake shows at once."""
    vasp_jobs: list[vasp.Job] = []
    for number, item in enumerate(items):
        if isinstance(item, str | os.PathLike):
            path = Path(item)
            if path.is_dir():
                vasp_jobs += vasp.jobs_in(path)
            elif not path.exists():
                raise InputError(f"{path}: no such file or folder")
            elif vasp.is_run(path):
                vasp_jobs.append(vasp.job_of_run(path))
            else:
                yield from entries.of_table(path)
        elif hasattr(item, "composition") and hasattr(item, "energy"):
            yield entries.of_object(item, number)  # type: ignore[arg-type]
        elif not isinstance(item, Mapping):
            raise InputError(f"an object of type {type(item).__name__} is neither a path nor a pymatgen entry")
    if dicts := [item for item in items if isinstance(item, Mapping)]:
        yield from entries.of_table(dicts)
    each_once = {job.path.resolve(): job for job in vasp_jobs}
    with progress_bar("Collecting", len(each_once), "jobs") as show:
        for n_done, job in enumerate(each_once.values(), 1):
            yield vasp.read_job(job)
            show(n_done, "")


def _judged(job: Calculation, potentials: dict[str, str]) -> Calculation:
    """Wrong settings are named even if the job did not converge, as running it on would not help."""
    if job.energy is None or job.status == "unreadable":
        return job
    if reasons := list(wrong_physics(job)):
        return replace(job, status="wrong_settings", detail=reasons + (job.detail if job.status != "ok" else []))
    return replace(job, detail=[*job.detail, *remarks_on_potentials(job, potentials)]) if job.status == "ok" else job


def _table(jobs: Sequence[Calculation], hull: Hull | None) -> pl.DataFrame:
    formulas = [job.composition.formula if job.composition else None for job in jobs]
    compositions = parse_formulas(pl.Series(formulas, dtype=pl.String))
    with np.errstate(invalid="ignore", divide="ignore"):
        e_total = np.array([job.energy for job in jobs], float) / compositions.n_atoms
    e_correction = _corrections(jobs)
    e_form = e_total + e_correction - compositions.mean(elemental_energies())
    last = _structure_columns([job.last for job in jobs])
    first = _structure_columns([job.first for job in jobs])
    table = pl.DataFrame(
        {
            "material_id": pl.Series([job.material_id.encode(errors="replace").decode() for job in jobs]),
            "formula": reduced_formulas(compositions),
            "status": [job.status for job in jobs],
            "detail": pl.Series(["; ".join(job.detail) or None for job in jobs], dtype=pl.String),
            "e_form": e_form,
            "e_above_hull": e_form - hull.energy(compositions) if hull else np.full(len(jobs), np.nan),
            "energy_scale": MP2020,
            "e_total": e_total,
            "e_correction": e_correction,
            "space_group": last["space_group"],
            "source": [job.source.encode(errors="replace").decode() for job in jobs],
            **{name: last[name] for name in STRUCTURE_SCHEMA},
            **{name: first[name.removeprefix("initial_")] for name in INITIAL_SCHEMA},
        }
    )
    lowest = np.where(compositions.n_elements == 1, _LOWEST_ELEMENT, PLAUSIBLE[0])
    is_plausible = pl.Series((e_form >= lowest) & (e_form <= PLAUSIBLE[1]))
    reason = pl.format("its formation energy would be {} eV/atom", pl.col("e_form").round(2))
    table = _failed(table, ~pl.lit(is_plausible), "implausible", reason)
    crystal = ("material_id", "formula")
    best = pl.col("source").sort_by("e_form", nulls_last=True, maintain_order=True).first().over(crystal)
    reason = pl.format("{} has this id and no higher energy", best)
    table = _failed(table, pl.col("e_form").rank("ordinal").over(crystal) > 1, "superseded", reason)
    return table.fill_nan(None)


def _failed(table: pl.DataFrame, marked: pl.Expr, status: str, reason: pl.Expr) -> pl.DataFrame:
    """Give the marked rows that were sound this status. Only sound rows keep a formation energy."""
    newly = marked & (pl.col("status") == "ok")
    table = table.with_columns(
        status=pl.when(newly).then(pl.lit(status)).otherwise("status"),
        detail=pl.when(newly).then(reason).otherwise("detail"),
    )
    return table.with_columns(pl.when(pl.col("status") == "ok").then(pl.col("e_form", "e_above_hull")))


def _corrections(jobs: Sequence[Calculation]) -> Floats:
    """eV/atom; NaN for a job that failed."""
    corrections = np.full(len(jobs), np.nan)
    structures = {row: job.last for row, job in enumerate(jobs) if job.status == "ok" and job.last is not None}
    if structures:
        corrections[list(structures)] = mp2020_corrections(read_crystals(list(structures.values()), 1)).per_atom
    for row, job in enumerate(jobs):
        if job.status == "ok" and job.last is None:
            corrections[row] = entries.correction_without_structure(job)
    return corrections


def _structure_columns(structures: Sequence["Structure | None"]) -> pl.DataFrame:
    """The native layout and `space_group`; null where there is no structure."""
    places = {row: structure for row, structure in enumerate(structures) if structure is not None}
    found = pl.DataFrame(schema=STRUCTURE_SCHEMA | {"space_group": pl.Int64})
    if places:
        crystals = read_crystals(list(places.values()), 1)
        found = native_columns(crystals).with_columns(space_groups(crystals))
    found = found.with_columns(row=pl.Series(list(places), dtype=pl.Int64))
    return pl.DataFrame({"row": np.arange(len(structures))}).join(found, "row", "left", maintain_order="left")


def _summary(table: pl.DataFrame, hull: Hull | None) -> list[str]:
    lines = [f"Collected {len(table):,} jobs: {listed_counts(Counter(table['status']))}."]
    if hull:
        lines.append(f"{(table['e_above_hull'] <= 0).sum():,} lie on or below the hull {hull.name}.")
    remarked = table.drop_nulls("detail").sort(pl.col("status") == "ok", maintain_order=True)
    for name, status, detail in remarked.select("material_id", "status", "detail")[:_LISTED].iter_rows():
        lines.append(f"  {name!r} is {status}: {detail}")
    if len(remarked) > _LISTED:
        lines.append(f"  The column detail has the other {len(remarked) - _LISTED:,}.")
    return lines
