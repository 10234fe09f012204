"""Time every stage and interface, each beside its peer in the same run.

    python benchmarks/throughput.py [SMALL.parquet] [--large LARGE.parquet] [--json]

Without a file it makes its own candidates, so it runs on a bare GPU or TPU host.
"""

import argparse
import json
import platform
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import jax
import numpy as np
import polars as pl

import screen
from benchmarks.job import format_rates, job_rates
from benchmarks.networks import network_rates, training_rates
from benchmarks.pages import fill, markdown
from benchmarks.relaxation import relaxation_rates
from benchmarks.stages import matminer_rate, stage_rates
from benchmarks.timing import Rate, command, once
from featurize import featurize, read_crystals
from featurize.io.output import write_table
from featurize.io.structures.columnar import native_columns
from featurize.runtime.resources import reuse_freed_memory, usable_cores

SECTIONS = ("stages", "networks", "interfaces", "cores", "job", "formats", "start-up", "relaxation", "scale")
_SAMPLE_SITES = 300_000


def own_candidates(n_rows: int) -> pl.DataFrame:
    """Prototypes of 4 to 14 sites with random elements."""
    choices = {"heusler": "metals", "perovskite": "O,F,S,N", "spinel": "O,S", "chalcopyrite": "S,Se"}
    frames = [screen.enumerate_candidates(name, ["metals", "metals", last]) for name, last in choices.items()]
    return pl.concat(frame.sample(-(-n_rows // 4), with_replacement=True, seed=0) for frame in frames).sample(
        n_rows, seed=0
    )


def interface_rates(
    section: str, table: pl.DataFrame, matminer: float, scratch: Path, sizes: list[int]
) -> Iterator[Rate]:
    """Commands are whole processes with warm caches; Python calls are in a process that has started."""
    cores, path, out = usable_cores(), scratch / "in.parquet", scratch / "out.parquet"
    table[:2000].write_parquet(path)
    for words in (["featurize"], ["screen", "run"], ["screen", "run", "--model", "irnet-mp"]):
        command(*words, path, "-o", out)
    for size in sizes:
        rows, whole = table[:size], size == sizes[-1]
        rows.write_parquet(path)
        jobs = {
            "`featurize --workers 1`, one core": (["featurize", "--workers", 1], 1),
            "`screen run`": (["screen", "run"], 0),
        }
        if whole:
            jobs["`screen run --model irnet-mp`"] = ["screen", "run", "--model", "irnet-mp"], 0
        for name, (words, limit) in jobs.items():
            seconds, peak = command(*words, path, "-o", out, cores=limit)
            yield Rate(section, name, len(rows), seconds, "matminer", matminer * (limit or cores), peak)
        for name, function in (("`featurize()`", featurize), ("`screen.run()`", screen.run)):
            function(rows[:2000])
            yield Rate(section, name, len(rows), once(lambda f=function, r=rows: f(r)), "matminer", matminer * cores)


def core_rates(label: str, table: pl.DataFrame, scratch: Path, repeats: int) -> Iterator[Rate]:
    """`screen run` on all cores beside one. The runs alternate, so that a busy neighbour slows both alike."""
    table.write_parquet(path := scratch / "in.parquet")
    run = "screen", "run", path, "-o", scratch / "out.parquet"
    command(*run)
    one, every = np.median([[command(*run, cores=limit)[0] for limit in (1, 0)] for _ in range(repeats)], axis=0)
    yield Rate("cores", label, len(table), float(every), "one core", len(table) / float(one))


def startup_rates(table: pl.DataFrame, scratch: Path) -> Iterator[Rate]:
    """What a user waits for before any work is done."""
    table[:100].write_parquet(path := scratch / "in.parquet")
    run, cache = ("screen", "run", path, "-o", scratch / "out.parquet"), str(scratch / "cache")
    jobs = {
        "the first run, compiling": (run, 100, 1),
        "`screen run`": (run, 100, 3),
        "`import jax, polars, numba`": (("python", "-c", "import jax, polars, numba"), 1, 3),
        "`screen --help`": (("screen", "--help"), 1, 3),
    }
    for name, (words, rows, repeats) in jobs.items():
        yield Rate(
            "start-up",
            name,
            rows,
            float(np.median([command(*words, IRNET_SCREEN_CACHE=cache)[0] for _ in range(repeats)])),
        )


def scale_rates(table: pl.DataFrame, scratch: Path, n_rows: int) -> Iterator[Rate]:
    """Distinct candidates: the given ones with an element substituted and a random strain."""
    given, rng = read_crystals(table), np.random.default_rng(0)
    common = np.flatnonzero(np.bincount(given.species) > 0.002 * len(given.species))

    def batch(size: int) -> pl.DataFrame:
        crystals = given.take(rng.integers(len(given), size=size))
        crystals = crystals.substitute(crystals.species[crystals.offsets[:-1], None], rng.choice(common, (size, 1)))
        return native_columns(replace(crystals, lattice=crystals.lattice * rng.uniform(0.97, 1.03, (size, 1, 3))))

    for size in (n_rows // 10, n_rows):
        write_table((batch(min(50_000, size - at)) for at in range(0, size, 50_000)), path := scratch / "in.parquet")
        for name in ("screen run", "screen run --top 1000"):
            seconds, peak = command(*name.split(), path, "-o", scratch / "out.parquet")
            yield Rate("scale", f"`{name}`", size, seconds, peak_mb=peak)


def measure(options: argparse.Namespace, scratch: Path) -> Iterator[Rate]:
    small = pl.read_parquet(options.small) if options.small else own_candidates(options.rows or 250_000)
    tables = {"small cells": small} | ({"large cells": pl.read_parquet(options.large)} if options.large else {})
    for label, table in tables.items():
        table = table.select("lattice", "species", "frac_coords", pl.col("^material_id$"))[: options.rows]
        sample = table.sample(
            min(len(table), int(_SAMPLE_SITES / table["species"].list.len().mean())), seed=0, shuffle=True
        )
        if {"stages", "interfaces"} & set(options.only):
            matminer = matminer_rate(sample[: options.peer_rows])
        if "stages" in options.only:
            yield from stage_rates(f"stages, {label}", sample, matminer, scratch)
        if "interfaces" in options.only:
            sizes = sorted({1, min(1000, len(table)), len(table)})
            yield from interface_rates(f"interfaces, {label}", table, matminer, scratch, sizes)
        if "cores" in options.only:
            yield from core_rates(label, table, scratch, 5 if label == "small cells" else 1)
        if "networks" in options.only and label == "small cells":
            yield from network_rates(sample)
            yield from training_rates(sample, scratch)
    if "job" in options.only:
        yield from job_rates(scratch)
    if "formats" in options.only:
        yield from format_rates(small, scratch)
    if "start-up" in options.only:
        yield from startup_rates(small, scratch)
    if "relaxation" in options.only:
        yield from relaxation_rates(small, tables.get("large cells"), scratch)
    if "scale" in options.only:
        yield from scale_rates(small, scratch, options.scale_rows)


def as_table(rates: list[Rate]) -> str:
    def short(number: float | None) -> str | None:
        return number and (f"{number:,.0f}" if number >= 100 else f"{number:.3g}")

    header = ["", "rows", "seconds", "rows/s", "peer", "peer's rows/s", "ratio", "peak MB"]
    cells = [
        [r.name, r.rows, short(r.seconds), short(r.rate), r.peer, short(r.peer_rate), short(r.ratio), r.peak_mb]
        for r in rates
    ]
    used = [column for column in range(len(header)) if any(row[column] for row in cells)]
    return markdown([header[i] for i in used], [[row[i] for i in used] for row in cells])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("small", nargs="?", type=Path, help="candidates in the native layout, such as WBM")
    parser.add_argument("--large", type=Path, help="large cells, such as Materials Project's")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS[:-1], help="all but scale by default")
    parser.add_argument("--rows", type=int, help="use at most this many rows")
    parser.add_argument("--peer-rows", type=int, default=60, help="random rows that matminer is timed on")
    parser.add_argument("--scale-rows", type=int, default=10_000_000)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--docs", action="store_true", help="write the tables into docs/benchmarks.md")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    reuse_freed_memory(huge_blocks=True)
    sections: dict[str, list[Rate]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        for rate in measure(options, Path(scratch)):
            print(f"{rate.section}: {rate.name}: {rate.rate:,.1f} rows/s", file=sys.stderr)
            sections.setdefault(rate.section, []).append(rate)
    devices = f"{jax.local_device_count()} × {jax.local_devices()[0].device_kind}"
    machine = {"machine": platform.machine(), "cores": usable_cores(), "devices": devices}
    if options.json:
        rows = [asdict(r) | {"rate": r.rate, "ratio": r.ratio} for rates in sections.values() for r in rates]
        print(json.dumps(machine | {"rates": rows}, indent=1))
    elif options.docs:
        fill("benchmarks.md", **{name: as_table(rates) for name, rates in sections.items()})
    else:
        print(machine, *(f"{name}\n\n{as_table(rates)}" for name, rates in sections.items()), sep="\n\n")


if __name__ == "__main__":
    main()
