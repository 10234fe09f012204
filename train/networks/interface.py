"""What goes into a network and what comes out. Prediction imports this and not Flax, which is slow to import."""

from typing import Any, NamedTuple

from jaxtyping import Array, Float

#: The name of the axis that `pmap` spreads a batch over.
DEVICES = "devices"
#: Arrays by their path in the network, such as "blocks/0/dense/kernel".
Weights = dict[str, Any]


class Output(NamedTuple):
    """A network's answer for each crystal."""

    e_form: Float[Array, "rows scales"]  #: on each energy scale it was trained on; its own is first
    state: Float[Array, "rows width"]  #: the last hidden layer
    log_spread: Float[Array, " rows"] | None = None  #: ln of the expected |error|, uncalibrated
    log_volume: Float[Array, " rows"] | None = None  #: ln(Å³ per atom) once relaxed
