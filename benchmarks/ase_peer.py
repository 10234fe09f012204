"""The incumbent way to relax: an ASE optimizer with Nequix's own calculator, on one core.

    python -m benchmarks.ase_peer CELLS.parquet FIRE|LBFGS

Prints the seconds that the cells took, less compiling, and the evaluations. It needs `nequix`, installed
with `--no-deps`, and the `oracle` extra.
"""

import os
import sys
import time

import numpy as np
import polars as pl
from ase import Atoms, optimize
from ase.filters import FrechetCellFilter

FMAX = 0.05  # eV/Å, as in Matbench Discovery
MAX_STEPS = 500


def ase_atoms(frame: pl.DataFrame) -> list[Atoms]:
    """Atoms from a table in the native layout, built without any code of ours."""
    rows = frame.select("lattice", "species", "frac_coords").iter_rows()
    return [Atoms(z, cell=np.reshape(a, (3, 3)), scaled_positions=np.reshape(x, (-1, 3)), pbc=True) for a, z, x in rows]


def main(cells: str, optimizer: str) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
    import jax.monitoring
    from nequix.calculator import NequixCalculator

    from featurize.runtime.resources import cache_folder
    from screen import download

    jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "peer"))  # It compiles for each cell.
    compiling: list[tuple[float, float]] = []
    jax.monitoring.register_event_time_span_listener(
        lambda event, start, end, **_: compiling.append((start, end)) if "/compile/" in event else None
    )
    calculator = NequixCalculator(model_path=download("nequix-oam"), use_kernel=False)
    seconds = 0.0
    evaluations = 0
    for atoms in ase_atoms(pl.read_parquet(cells)):
        atoms.calc = calculator
        compiling.clear()
        started = time.time()
        relaxation = getattr(optimize, optimizer)(FrechetCellFilter(atoms), logfile=None)
        relaxation.run(FMAX, MAX_STEPS)
        seconds += time.time() - started - _covered(compiling)
        evaluations += relaxation.nsteps + 1
    print(seconds, evaluations)


def _covered(spans: list[tuple[float, float]]) -> float:
    """The time inside any of the spans. Tracing a function traces those that it calls, so they nest."""
    total = 0.0
    reached = 0.0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


if __name__ == "__main__":
    main(*sys.argv[1:])
