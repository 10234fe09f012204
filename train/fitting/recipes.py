"""How a network is trained. Pretraining and fine-tuning are recipes for the same loop."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from featurize.errors import InputError
from train.networks.architectures import Architecture, IRNetSettings, Precision

Optimizer = Literal["adam", "muon"]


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
        recipe = replace(self, **{name: value for name, value in settings.items() if value is not None})
        if min(recipe.epochs, recipe.batch_size) < 1 or not recipe.learning_rate > 0 or recipe.seed < 0:
            raise InputError("epochs, batch size and learning rate must be positive, and the seed not negative")
        return recipe

    @property
    def patience(self) -> int:
        """Epochs without a better validation error before training stops early."""
        return max(10, self.epochs // 3)


def pretraining(architecture: Architecture) -> Recipe:
    """The default for training from scratch."""
    if isinstance(architecture, IRNetSettings):
        return Recipe(epochs=40, batch_size=1024, learning_rate=1e-3, weight_decay=0.05)
    return Recipe(20, 2048, 6e-3, "muon", weight_decay=0.06, borrow=0.6)


def finetuning(architecture: Architecture) -> Recipe:
    """The default from a trained model, as `benchmarks/finetuning.py` settles it on validation rows."""
    if isinstance(architecture, IRNetSettings):
        return Recipe(10, 64, 1e-5, learn_norm=False)
    return Recipe(10, 256, 3e-4, learn_norm=False, frozen_blocks=len(architecture.widths) // 2)
