"""Training over several hosts."""

import jax

from featurize.errors import InputError
from featurize.runtime.resources import parse_share


def join_hosts(coordinator: str | None, process: str | None) -> None:
    """Connect to the others, before JAX is first used. JAX can find `process` itself under SLURM."""
    if coordinator is None:
        if process is not None:
            raise InputError("--process needs --coordinator")
        return
    index, count = parse_share(process, "process") if process else (None, None)
    # Listen on the address given, where JAX's default is every interface.
    jax.distributed.initialize(coordinator, count, index, coordinator_bind_address=coordinator)
