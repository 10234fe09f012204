"""VASP jobs: where they are in a folder, what they are called, and how they ended."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from featurize.crystals.status import Status
from featurize.errors import InputError, first_line
from featurize.io.files.listings import folder_files, natural_order
from featurize.io.files.streams import File
from featurize.io.source import read_crystals
from screen.dft.calculation import Calculation
from screen.dft.export import CANDIDATE_FILE
from screen.dft.settings import remarks_on_tags, wrong_tags

if TYPE_CHECKING:
    from pymatgen.io.vasp import Vasprun

_PACKED = r"(\.gz|\.bz2|\.xz)?$"
#: The runs of one job. custodian renames the two of a double relaxation, and the one in progress has no suffix.
_OF_A_JOB = re.compile(rf"^vasprun\.xml(\.relax\d+)?{_PACKED}")
#: A run that was renamed, and so is a job by itself.
_XML = re.compile(rf"\.xml{_PACKED}", re.IGNORECASE)
_SIGN_OF_A_JOB = re.compile(rf"^(INCAR|OUTCAR|{re.escape(CANDIDATE_FILE)}){_PACKED}")


class Job(NamedTuple):
    """A folder of VASP's, or one file."""

    name: str  #: its id, unless an export has left one
    path: Path
    runs: Sequence[Path]  #: its vasprun.xml files, in the order that they were made


def is_run(path: Path) -> bool:
    """Whether a file that the user names is taken for a vasprun.xml."""
    return bool(_OF_A_JOB.match(path.name) or _XML.search(path.name))


def job_of_run(path: Path) -> Job:
    """A vasprun.xml is called after its folder, and a renamed one after itself."""
    if _OF_A_JOB.match(path.name):
        return Job(path.resolve().parent.name, path.parent, [path])
    return Job(_XML.sub("", path.name), path, [path])


def jobs_in(root: Path) -> list[Job]:
    """Every job at or below a folder, started or not. Each is called after its path from there."""
    runs: dict[Path, list[Path]] = defaultdict(list)
    jobs = []
    for file in folder_files(root):
        path = Path(file.origin)
        if _OF_A_JOB.match(path.name):
            runs[path.parent].append(path)
        elif file.format == "vasprun":
            jobs.append(Job(_XML.sub("", file.name), path, [path]))
        elif _SIGN_OF_A_JOB.match(path.name):
            runs.setdefault(path.parent, [])
    started = [*filter(runs.get, runs), *(job.path for job in jobs)]
    above_started = {parent for path in started for parent in path.parents}
    for folder, paths in runs.items():
        if paths or folder not in above_started:
            name = root.resolve().name if folder == root else folder.relative_to(root).as_posix()
            jobs.append(Job(name, folder, sorted(paths, key=lambda p: (".relax" not in p.name, natural_order(p.name)))))
    if not jobs:
        raise InputError(f"{root}: no VASP job in it: found neither a vasprun.xml nor an INCAR")
    return sorted(jobs, key=lambda job: natural_order(job.name))


def read_job(job: Job) -> Calculation:
    """A job that failed is a calculation with a reason."""
    from lxml.etree import XMLSyntaxError

    blank = Calculation(_exported_id(job.path) or job.name, str(job.path))
    if not job.runs:
        return _with_start(replace(blank, status="unfinished", detail=["it has no vasprun.xml"]), job.path)
    try:
        with warnings.catch_warnings(action="ignore"):  # pymatgen warns of what the status says.
            return _of_runs(blank, job.runs)
    except (XMLSyntaxError, EOFError):
        reason = f"{job.runs[-1].name} breaks off: the job is running, or was killed"
        return _with_start(replace(blank, status="unfinished", detail=[reason]), job.path)
    except Exception as error:  # pymatgen's parser raises whatever it runs into.
        reason = f"{job.runs[-1].name} is not VASP's whole output ({first_line(error)[:120]})"
        return _with_start(replace(blank, status="unreadable", detail=[reason]), job.path)


def _of_runs(blank: Calculation, paths: Sequence[Path]) -> Calculation:
    run = _parsed(paths[-1])
    found = replace(
        blank,
        composition=run.final_structure.composition,
        first=(_parsed(paths[0]) if len(paths) > 1 else run).initial_structure,
        last=run.final_structure,
    )
    if not run.ionic_steps:
        return replace(found, status="unfinished", detail=["it ended before its first ionic step"])
    found = replace(
        found,
        energy=float(run.final_energy),
        potentials=list(run.potcar_symbols),
        hubbards=dict(run.hubbards),
        run_type=run.run_type,
    )
    if reasons := list(wrong_tags(run)):
        return replace(found, status="wrong_settings", detail=reasons)
    if reasons := list(_unconverged(run)):
        return replace(found, status="unconverged", detail=reasons)
    return replace(found, detail=remarks_on_tags(run))


def _parsed(path: Path) -> "Vasprun":
    from pymatgen.io.vasp import Vasprun

    return Vasprun(path, parse_dos=False, parse_eigen=False, parse_potcar_file=False)


def _unconverged(run: "Vasprun") -> Iterator[str]:
    if not run.converged_electronic:
        yield f"its last electronic loop used all {run.parameters['NELM']} steps (NELM)"
    if not run.converged_ionic:
        yield f"the ions had not settled after {len(run.ionic_steps)} steps (NSW)"


def _exported_id(path: Path) -> str | None:
    """From the job's folder, or from the one above, as a restart or a second stage often has a subfolder."""
    for folder in (path.resolve(), path.resolve().parent) if path.is_dir() else ():
        for file in sorted(folder.glob(f"{CANDIDATE_FILE}*")):
            if _SIGN_OF_A_JOB.match(file.name):
                return _id_in(file)
    return None


def _id_in(path: Path) -> str | None:
    with File.at(path).blamed(ValueError, LookupError, TypeError), File.at(path).open() as stream:
        found = json.loads(stream.readall())["material_id"]
    return None if found is None else str(found)


def _with_start(failed: Calculation, folder: Path) -> Calculation:
    """With the structure of its POSCAR, if that can be read."""
    poscar = next(iter(sorted(folder.glob("POSCAR*"))), None)
    if poscar is None:
        return failed
    try:
        crystals = read_crystals(poscar, workers=1)
    except InputError:
        return failed
    if crystals.status[0] != Status.OK:
        return failed
    structure = crystals.to_pymatgen(0)
    return replace(failed, composition=structure.composition, first=structure, last=structure)
