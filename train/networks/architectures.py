"""The architectures. Each is one object that says what it reads, how it batches and how it is built.

JAX is imported only by `build`, so that loading a model and featurizing need not wait for it.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Self

from featurize.errors import InputError
from featurize.graphs.encoding import ENCODINGS, Encoding, Reads
from featurize.options import option
from train.networks.batching import Batching, GraphBatching, RowBatching
from train.networks.recipes import Precision, Recipe

if TYPE_CHECKING:
    from flax import nnx

    from train.networks.layers import EnergyModule

MAX_LAYERS, MAX_WIDTH = 200, 8192


@dataclass(frozen=True)
class Architecture(ABC):
    """A model folder stores the fields. A new field needs a default that keeps stored models as they are."""

    kind: ClassVar[str]  #: its name in a model folder
    batching: ClassVar[Batching]

    widths: tuple[int, ...]
    reads: Reads

    @property
    def encoding(self) -> Encoding:
        """What `reads` names."""
        return ENCODINGS[self.reads]

    @abstractmethod
    def build(self, n_scales: int, rngs: "nnx.Rngs", precision: Precision) -> "EnergyModule":
        """The Flax module, with an energy output for each of `n_scales`."""

    @abstractmethod
    def resized(self, widths: tuple[int, ...], shortcuts: bool) -> Self:
        """The same design with other layers, or a refusal of those that it cannot have."""

    def shortened(self, widths: tuple[int, ...]) -> Self:
        """Its first blocks, if the layers after them can go on from their trained weights."""
        if widths != self.widths[: len(widths)] or widths[-1] != self.widths[-1]:
            given = option("widths", ",".join(map(str, widths)))
            raise InputError(f"{given}: a trained model can only lose last blocks that are as wide as the one before")
        return replace(self, widths=widths)

    @abstractmethod
    def pretraining(self) -> Recipe:
        """The default for training from scratch."""

    @abstractmethod
    def finetuning(self) -> Recipe:
        """The default from a trained model, as `benchmarks/finetuning.py` settles it on validation rows."""


@dataclass(frozen=True)
class IRNetArchitecture(Architecture):
    """Dense layers of these widths; the default is IRNet-17 (the 17th layer is the output)."""

    kind = "irnet"
    batching = RowBatching()

    widths: tuple[int, ...] = (1024,) * 4 + (512,) * 3 + (256,) * 3 + (128,) * 3 + (64, 64, 32)
    reads: Reads = "ward"
    shortcuts: bool = True

    def build(self, n_scales: int, rngs: "nnx.Rngs", precision: Precision) -> "EnergyModule":
        from train.networks.irnet import IRNet

        return IRNet(self.encoding.width, self.widths, self.shortcuts, n_scales, rngs, precision)

    def resized(self, widths: tuple[int, ...], shortcuts: bool) -> Self:
        return replace(self, widths=widths, shortcuts=shortcuts)

    def pretraining(self) -> Recipe:
        return Recipe(epochs=40, batch_size=1024, learning_rate=1e-3, weight_decay=0.05)

    def finetuning(self) -> Recipe:
        return Recipe(epochs=10, batch_size=64, learning_rate=1e-5, learn_norm=False)


@dataclass(frozen=True)
class SiteIRNetArchitecture(Architecture):
    """One residual block for each entry of `widths`, all equal, with messages this wide."""

    kind = "site-irnet"
    batching = GraphBatching()

    widths: tuple[int, ...] = (160,) * 4
    reads: Reads = "sites"
    message_width: int = 96

    def build(self, n_scales: int, rngs: "nnx.Rngs", precision: Precision) -> "EnergyModule":
        from train.networks.site_irnet import SiteIRNet

        return SiteIRNet(self.encoding, self.widths, self.message_width, n_scales, rngs, precision)

    def resized(self, widths: tuple[int, ...], shortcuts: bool) -> Self:
        if len(set(widths)) > 1 or not shortcuts:
            example = option("widths", "128x3")
            raise InputError(f"site-irnet always has shortcuts, and blocks of one width, such as {example}")
        return replace(self, widths=widths, message_width=min(self.message_width, widths[0]))

    def pretraining(self) -> Recipe:
        return Recipe(epochs=20, batch_size=2048, learning_rate=6e-3, optimizer="muon", weight_decay=0.06, borrow=0.6)

    def finetuning(self) -> Recipe:
        frozen = len(self.widths) // 2
        return Recipe(epochs=10, batch_size=256, learning_rate=3e-4, learn_norm=False, frozen_blocks=frozen)


#: By the name that `arch` takes. An entry here is all that a new network needs to be trained, stored and run.
ARCHITECTURES: dict[str, Architecture] = {
    "irnet17": IRNetArchitecture(),
    "irnet17-composition": IRNetArchitecture(reads="composition"),
    "site-irnet": SiteIRNetArchitecture(reads="sites-2"),
}


def architecture_named(name: str, widths: str | None = None, shortcuts: bool = True) -> Architecture:
    """A named architecture, with other widths if given.

    >>> architecture_named("irnet17", "64x2,32").widths
    (64, 64, 32)
    """
    chosen = ARCHITECTURES.get(name.lower())
    if chosen is None:
        raise InputError(f"{option('arch', name)}: not one of {', '.join(ARCHITECTURES)}")
    return chosen.resized(chosen.widths if widths is None else parse_widths(widths), shortcuts)


def parse_widths(text: str) -> tuple[int, ...]:
    """The option `widths`."""
    terms = [re.fullmatch(r"\s*([1-9]\d{0,5})(?:[x×*]([1-9]\d{0,3}))?\s*", term) for term in text.split(",")]
    widths = tuple(int(term[1]) for term in terms if term for _ in range(int(term[2] or 1)))
    if not all(terms) or len(widths) > MAX_LAYERS or max(widths) > MAX_WIDTH:
        limit = f"at most {MAX_LAYERS} layers of {MAX_WIDTH}"
        raise InputError(f"{option('widths', text)}: write it like 512x2,256,64, with {limit}")
    return widths


@dataclass(frozen=True)
class Blueprint:
    """An architecture with its number of energy scales."""

    architecture: Architecture
    n_scales: int = 1
    precision: Precision = "float32"
