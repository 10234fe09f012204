"""One DFT job as it was found, before it is judged."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pymatgen.core import Composition, Structure

JobStatus = Literal["ok", "unfinished", "unreadable", "unconverged", "wrong_settings", "implausible", "superseded"]


@dataclass(frozen=True)
class Calculation:
    """Only one whose `status` is "ok" gives a formation energy."""

    material_id: str
    source: str  #: its file or folder, or its row of a file
    status: JobStatus = "ok"
    detail: list[str] = field(default_factory=list)  #: the reasons for its status, or remarks on a sound job
    composition: "Composition | None" = None
    energy: float | None = None  #: eV for the whole composition, without corrections
    first: "Structure | None" = None
    last: "Structure | None" = None
    potentials: list[str] = field(default_factory=list)  #: their titles, such as "PAW_PBE Fe_pv 06Sep2000"
    hubbards: dict[str, float] = field(default_factory=dict)  #: U less J by element, in eV
    run_type: str | None = None  #: as pymatgen names it
    oxide_type: str | None = None  #: what an entry without a structure says of its oxygen
    sulfide_type: str | None = None
