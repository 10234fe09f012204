"""Training over several hosts."""

import os
import re
import signal
from collections.abc import Mapping

import jax

from featurize.errors import InputError
from featurize.options import option
from featurize.runtime.resources import parse_share


def join_hosts(coordinator: str | None, process: str | None) -> None:
    """Connect to the others, before JAX is first used. JAX can find `process` itself under SLURM."""
    if coordinator is None:
        if process is not None:
            raise InputError(f"{option('process')} needs {option('coordinator')}")
        return
    if not re.fullmatch(r".+:\d{1,5}", coordinator):
        raise InputError(f"{option('coordinator', coordinator)}: write HOST:PORT")
    index, count = parse_share(process, "process") if process else (None, None)
    # That service would take SIGTERM for itself, and only note it.
    jax.config.update("jax_enable_preemption_service", False)
    # Python's handlers cannot run while JAX waits for the others, and nothing needs cleaning up yet.
    handlers = {number: signal.signal(number, signal.SIG_DFL) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        # Listen on the address given, where JAX's default is every interface.
        jax.distributed.initialize(
            coordinator, count, index, own_gpus(os.environ), coordinator_bind_address=coordinator
        )
    except ValueError:
        if process:
            raise
        raise InputError(f"{option('coordinator')} needs {option('process')}, except under srun or mpirun") from None
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def own_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """JAX's `local_device_ids`: [] keeps every GPU that this process sees, and None leaves the choice to JAX.

    Under srun or mpirun, JAX would give each process one GPU, numbered by its rank on the host. A
    process that has the host to itself should get all, and those that share one an equal part.
    """
    if "JAX_LOCAL_DEVICE_IDS" in environment:
        return None
    rank, n_here = _place_on_host(environment)
    if n_here == 1 or "SLURM_GPUS_PER_TASK" in environment:
        return []
    if "CUDA_VISIBLE_DEVICES" not in environment:
        return None
    share = len(environment["CUDA_VISIBLE_DEVICES"].split(",")) // n_here
    return list(range(rank * share, (rank + 1) * share))  # Too few to divide are its own already.


def _place_on_host(environment: Mapping[str, str]) -> tuple[int, int]:
    """This process's rank among the job's processes on this host, and their number."""
    if "OMPI_COMM_WORLD_LOCAL_SIZE" in environment:
        return int(environment["OMPI_COMM_WORLD_LOCAL_RANK"]), int(environment["OMPI_COMM_WORLD_LOCAL_SIZE"])
    # As srun writes it, "2(x3),1" is three hosts of two tasks and then one of one.
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    by_host = [int(n_tasks) for n_tasks, n_hosts in groups for _ in range(int(n_hosts or 1))]
    if not by_host:
        return 0, 1
    return int(environment["SLURM_LOCALID"]), by_host[int(environment["SLURM_NODEID"])]
