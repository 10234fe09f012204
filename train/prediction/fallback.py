"""What a model keeps of its base when both are on one energy scale.

Fine-tuning on a few elements shifts the network's answers for the others by tens of meV/atom. On its
own scale the base model is right for those as it stands, so it goes on answering for them.
"""

from typing import NamedTuple

from featurize.crystals.arrays import Bools
from featurize.crystals.compositions import Compositions
from train.networks.interface import Weights

_BASE = "fallback/base/"


class Fallback(NamedTuple):
    """A model keeps its fields under "fallback/"."""

    untuned: Bools  #: by element: in none of the fine-tuning rows
    new_to_base: Bools  #: by element: in those rows, and little known to the base model
    base: Weights  #: all of the base model's arrays, with any fallback of its own

    def answers(self, compositions: Compositions) -> Bools:
        """Which rows are the base model's."""
        return compositions.holds_any(self.untuned) & ~compositions.holds_any(self.new_to_base)

    def as_weights(self) -> Weights:
        """The arrays that `fallback_in` reads."""
        masks = {"fallback/untuned": self.untuned, "fallback/new_to_base": self.new_to_base}
        return masks | {_BASE + name: array for name, array in self.base.items()}


def fallback_in(weights: Weights) -> Fallback | None:
    """A model's fallback, if it has one."""
    if "fallback/untuned" not in weights:
        return None
    base = {name.removeprefix(_BASE): array for name, array in weights.items() if name.startswith(_BASE)}
    return Fallback(weights["fallback/untuned"], weights["fallback/new_to_base"], base)
