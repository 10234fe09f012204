"""A whole job through the commands, and the input formats that need a parser.

    python -m benchmarks.job STRUCTURES.parquet [--rows 100000] [--against CHECKOUT]

times reading alone, on one core and on two, beside another checkout of the project if one is given.
"""

import argparse
import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import polars as pl
from pymatgen.core import Structure
from pymatgen.io.cif import CifWriter

from benchmarks.peers import pymatgen_structures
from benchmarks.timing import Rate, command, timed

_DISTINCT = 500
_PARSED_ROWS = 50_000
_REPEATS = 3
#: A whole process, imports included, that reads every row with this many workers and does nothing else.
_READER = """
import sys
from featurize.io.source import Source
n_read = sum(int((chunk.status == 0).sum()) for chunk in Source(sys.argv[1]).chunks(int(sys.argv[2])))
assert n_read == int(sys.argv[3]), n_read
"""


def job_rates(scratch: Path) -> Iterator[Rate]:
    """From a prototype to a shortlist and a report. All the candidates have one shape."""
    made, scored = scratch / "heuslers.parquet", scratch / "scored.parquet"
    steps = {
        "screen enumerate": ["--prototype", "heusler", "--elements", "all", "-o", made],
        "featurize": [made, "-o", scratch / "features.parquet"],
        "screen run": [made, "-o", scored],
        "screen select --top 1000": [scored, "-o", scratch / "shortlist.csv"],
        "screen report": [scored, "-o", scratch / "report.html"],
    }
    for name, words in steps.items():
        seconds, peak = command(*name.split(), *words)
        yield Rate("job", f"`{name}`", pl.scan_parquet(made).select(pl.len()).collect().item(), seconds, peak_mb=peak)


def format_rates(table: pl.DataFrame, scratch: Path) -> Iterator[Rate]:
    """`screen run`, beside pymatgen doing nothing but parse the same text on one core."""
    structures = pymatgen_structures(table.sample(min(_DISTINCT, len(table)), seed=0))
    texts = {kind: [one.to(fmt=kind) for one in structures] for kind in ("cif", "poscar", "json")}
    rows = {kind: some * (_PARSED_ROWS // len(some)) for kind, some in texts.items()}
    pl.DataFrame({"cif": rows["cif"]}).write_csv(scratch / "cifs.csv")
    lines = (json.dumps({"structure": json.loads(text)}) for text in rows["json"])
    (scratch / "dicts.jsonl").write_text("\n".join(lines))
    for kind in ("cif", "poscar"):
        _write_folder(scratch / kind, kind, rows[kind])
    inputs = {
        "a CSV of CIFs": ("cifs.csv", "cif"),
        "JSON Lines of pymatgen dicts": ("dicts.jsonl", "json"),
        "a folder of CIFs": ("cif", "cif"),
        "a folder of POSCARs": ("poscar", "poscar"),
    }
    for name, (path, kind) in inputs.items():
        parsing = len(structures) / timed(lambda kind=kind: [Structure.from_str(text, kind) for text in texts[kind]])
        seconds, peak = command("screen", "run", scratch / path, "-o", scratch / "out.parquet")
        yield Rate("formats", name, len(rows[kind]), seconds, "pymatgen, parsing", parsing, peak)


def reading_rates(table: pl.DataFrame, scratch: Path, n_rows: int, against: Path | None = None) -> Iterator[Rate]:
    """Reading alone: the median of runs that alternate with those of the checkout `against`, on the same cores."""
    ours = Path(__file__).parents[1]
    checkouts = [ours, *filter(None, [against])]
    for name, path in _reading_inputs(table, scratch, n_rows).items():

        def seconds(checkout: Path, cores: int, path: Path = path) -> float:
            words = "python", "-P", "-c", _READER, path, cores, n_rows
            cache = scratch / f"cache-{checkouts.index(checkout)}"
            return command(*words, cores=cores, PYTHONPATH=str(checkout), IRNET_SCREEN_CACHE=str(cache))[0]

        for checkout in checkouts:
            seconds(checkout, 2)  # compiles, and brings the files into memory
        for cores in (1, 2):
            runs = [[seconds(checkout, cores) for checkout in checkouts] for _ in range(_REPEATS)]
            medians = [sorted(times)[_REPEATS // 2] for times in zip(*runs, strict=True)]
            peer = (str(against), n_rows / medians[1]) if against else ()
            yield Rate("reading", f"{name}, {cores} core{'s' * (cores > 1)}", n_rows, medians[0], *peer)


def _reading_inputs(table: pl.DataFrame, scratch: Path, n_rows: int) -> dict[str, Path]:
    structures = pymatgen_structures(table.sample(min(_DISTINCT, len(table)), seed=0))

    def repeated(texts: list[str]) -> list[str]:
        return [texts[row % len(texts)] for row in range(n_rows)]

    folders = {
        "a folder of CIFs": ("cif", [one.to(fmt="cif") for one in structures]),
        "a folder of CIFs with symmetry": ("cif", [str(CifWriter(one, symprec=0.01)) for one in structures]),
        "a folder of POSCARs": ("vasp", [one.to(fmt="poscar") for one in structures]),
    }
    inputs = {name: _write_folder(scratch / name, ending, repeated(texts)) for name, (ending, texts) in folders.items()}
    (scratch / "frames.extxyz").write_text("".join(repeated(list(map(_xyz_frame, structures)))))
    return inputs | {"one extxyz": scratch / "frames.extxyz"}


def _write_folder(folder: Path, ending: str, texts: list[str]) -> Path:
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"{number}.{ending}").write_text(text)
    return folder


def _xyz_frame(structure: Structure) -> str:
    text = io.StringIO()
    structure.to_ase_atoms().write(text, format="extxyz")
    return text.getvalue()


def main() -> None:
    """Print the rates of reading."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("structures", type=Path, help="a parquet file in the native layout")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--against", type=Path, help="another checkout of the project")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for rate in reading_rates(pl.read_parquet(options.structures), Path(scratch), options.rows, options.against):
            other = f"; the other checkout {rate.peer_rate:,.0f}" if rate.peer_rate else ""
            print(f"{rate.name}: {rate.rate:,.0f} a second{other}", flush=True)


if __name__ == "__main__":
    main()
