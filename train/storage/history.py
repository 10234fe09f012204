"""The record of a training run, which checkpoints and the learning curve keep."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class History:
    """How far training has come."""

    epoch: int = 0
    block: int = 0
    step_mae: list[float] = field(default_factory=list)
    epoch_ends: list[int] = field(default_factory=list)  #: steps taken when each epoch ended
    validation_mae: list[float] = field(default_factory=list)

    @property
    def best_epoch(self) -> int:
        """The epoch, from 1, with the least validation error."""
        return int(np.argmin(self.validation_mae)) + 1
