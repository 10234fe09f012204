"""Energy scales: a hull's is established, and a mismatch with the predictions' is refused."""

import logging
from dataclasses import replace

from featurize.errors import InputError
from featurize.options import option
from screen.hulls.agreement import Agreement, shared_formulas
from screen.hulls.embedded import MP2020
from screen.hulls.hull import Hull
from screen.hulls.offsets import listed_offsets
from screen.hulls.tables import ASK_FOR_GGA
from train.storage.model import UNKNOWN_SCALE

log = logging.getLogger(__name__)


def on_our_references(hull: Hull, origin: str, is_certain: bool) -> Hull:
    """A hull that claims the mp2020 scale, counted from our models' elemental references. Any other is left alone.

    Unless the claim `is_certain`, the embedded table must bear it out.
    """
    if hull.energy_scale != MP2020:
        return hull
    agreement = Agreement.of(*shared_formulas(hull))
    disagreement = agreement.disagreement()
    if not is_certain and (doubt := disagreement or agreement.lack_of_evidence()):
        raise InputError(
            f"{origin}: cannot tell its energy scale: {doubt}. Name it with {option('hull_scale')} (mp2020, oqmd, "
            f"jarvis, experiment, or your own), or use {option('hull', 'none')} for energies only."
            + (f" {ASK_FOR_GGA}" if disagreement else "")
        )
    if disagreement:
        log.warning("%s is taken to be on the mp2020 scale, but %s. %s", origin, disagreement, ASK_FOR_GGA)
    if not agreement.offsets.any():
        return hull
    report_offsets(origin, agreement)
    return replace(hull, e_form=hull.e_form - hull.phases.mean(agreement.offsets))


def report_offsets(origin: str, agreement: Agreement) -> None:
    """Say that a table's offsets are undone."""
    log.warning(
        "%s counts from other elemental references than our models. Offsets found on %s formulas are undone: %s.",
        origin,
        f"{len(agreement.residuals):,}",
        listed_offsets(agreement.offsets),
    )


def check_scales(energies: str, scale: str, hull: Hull | None, can_state: bool = False) -> None:
    """Refuse a mismatch: scales differ by about 0.1 eV/atom, more than the margin of stability.

    Args:
        energies: Whose energies these are, for the message.
        scale: Their scale.
        hull: What they are to be measured against.
        can_state: Whether the caller has an `energy_scale` option.
    """
    if hull is None or scale == hull.energy_scale != UNKNOWN_SCALE:
        return
    if scale != UNKNOWN_SCALE:
        way = f"give a hull on that scale ({option('hull', 'FILE')} {option('hull_scale', scale)})"
    elif can_state:
        way = f"state it with {option('energy_scale')}"
    else:
        way = "train the model again and name the scale of its data"
    raise InputError(
        f"the energy scale of {energies} is '{scale}', and that of the hull {hull.name} is '{hull.energy_scale}'. "
        f"Use {option('hull', 'none')} for energies only, or {way}."
    )
