"""How a network is trained. Pretraining and fine-tuning are recipes for the same loop."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

Optimizer = Literal["adam", "muon"]
#: Of the factors of the large matrix products. Sums are always in float32.
Precision = Literal["float32", "bfloat16"]


@dataclass(frozen=True)
class Recipe:
    """The learning rate warms up, then falls linearly to zero at the last epoch."""

    epochs: int
    batch_size: int  #: feature rows or graph nodes, over all devices
    learning_rate: float
    optimizer: Optimizer = "adam"
    weight_decay: float = 0.0
    learn_norm: bool = True  #: whether batch statistics are used and updated
    frozen_blocks: int = 0  #: counted from the input
    borrow: float = 0.0  #: the share of crystals that take a donor's geometry
    precision: Precision = "float32"
    seed: int = 0

    def changed(self, **settings: Any) -> Self:
        """With each setting that is not None."""
        return replace(self, **{name: value for name, value in settings.items() if value is not None})

    @property
    def patience(self) -> int:
        """Epochs without a better validation error before training stops early."""
        return max(10, self.epochs // 3)
