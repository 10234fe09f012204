"""The settings that define a network, and their names on the command line."""

import re
from dataclasses import dataclass, replace
from typing import ClassVar, Literal

from featurize.errors import InputError
from featurize.graphs.encoding import Reads

Precision = Literal["float32", "bfloat16"]


@dataclass(frozen=True)
class IRNetSettings:
    """Dense layers of these widths; the default is IRNet-17 (the 17th layer is the output)."""

    kind: ClassVar[str] = "irnet"
    widths: tuple[int, ...] = (1024,) * 4 + (512,) * 3 + (256,) * 3 + (128,) * 3 + (64, 64, 32)
    shortcuts: bool = True
    reads: Reads = "ward"


@dataclass(frozen=True)
class SiteIRNetSettings:
    """One residual block for each entry of `widths`, all equal, with messages this wide."""

    kind: ClassVar[str] = "site-irnet"
    widths: tuple[int, ...] = (160,) * 5
    message_width: int = 96
    reads: Reads = "sites"


Architecture = IRNetSettings | SiteIRNetSettings
ARCHITECTURES: dict[str, Architecture] = {
    "irnet17": IRNetSettings(),
    "irnet17-composition": IRNetSettings(reads="composition"),
    "site-irnet": SiteIRNetSettings(),
}
MAX_LAYERS, MAX_WIDTH = 200, 8192


def architecture_named(name: str, widths: str | None = None, shortcuts: bool = True) -> Architecture:
    """A named architecture, with other widths if given.

    >>> architecture_named("irnet17", "64x2,32").widths
    (64, 64, 32)
    """
    if (chosen := ARCHITECTURES.get(name.lower())) is None:
        raise InputError(f"--arch {name}: not one of {', '.join(ARCHITECTURES)}")
    if widths is not None:
        terms = [re.fullmatch(r"\s*([1-9]\d{0,5})(?:[x×*]([1-9]\d{0,3}))?\s*", t) for t in widths.split(",")]
        layers = tuple(int(term[1]) for term in terms if term for _ in range(int(term[2] or 1)))
        if not all(terms) or len(layers) > MAX_LAYERS or max(layers) > MAX_WIDTH:
            raise InputError(
                f"--widths {widths}: write it like 512x2,256,64, with at most {MAX_LAYERS} layers of {MAX_WIDTH}"
            )
        chosen = replace(chosen, widths=layers)
    if isinstance(chosen, IRNetSettings):
        return replace(chosen, shortcuts=shortcuts)
    if len(set(chosen.widths)) > 1 or not shortcuts:
        raise InputError("site-irnet always has shortcuts, and blocks of one width, such as --widths 128x3")
    return replace(chosen, message_width=min(chosen.message_width, chosen.widths[0]))
