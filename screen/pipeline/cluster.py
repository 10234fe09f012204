"""A chunk function on Dask distributed."""

import logging
import uuid
from collections.abc import Callable, Iterable, Iterator

from featurize.errors import InputError, first_line
from featurize.options import option
from featurize.runtime.workers import Item, Result, in_order

log = logging.getLogger(__name__)
#: Workers may die under one part this often, beyond Dask's own allowance, before the run stops.
_RETRIES = 2


def map_on_cluster(function: Callable[[Item], Result], parts: Iterable[Item], address: str) -> Iterator[Result]:
    """Parts are read here and sent out, so workers need neither the files nor the model folder."""
    named = option("scheduler", address)
    try:
        import dask
        import distributed
    except ImportError:
        raise InputError(f'{named}: needs Dask; install irnet-screen with its "dask" extra') from None
    try:
        client = distributed.Client(address, timeout=15, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"{named}: cannot connect ({first_line(error)})") from None
    with client:
        if not client.nthreads():
            log.info("Waiting for a worker to join %s.", address)
        client.wait_for_workers(1)
        # A task, unlike scattered data, can be made again after its worker is lost.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "2GB"}):  # sent only once
            shared = client.submit(_itself, function, key=f"stage-{uuid.uuid4().hex}")
        try:
            yield from in_order(
                lambda part: client.submit(_apply, shared, part, pure=False, retries=_RETRIES),
                parts,
                lambda: 3 * sum(client.nthreads().values()) + 1,
            )
        except (distributed.KilledWorker, distributed.client.FutureCancelledError, OSError) as error:
            raise InputError(f"the cluster failed ({first_line(error)}); run it again to resume") from None


def _itself(function: Callable[[Item], Result]) -> Callable[[Item], Result]:
    return function


def _apply(function: Callable[[Item], Result], part: Item) -> Result:
    return function(part)
