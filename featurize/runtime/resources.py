"""What this process may use: its cores, its memory and a cache folder. Imports nothing heavy."""

import atexit
import ctypes
import math
import os
import platform
import re
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from featurize.errors import InputError
from featurize.options import option
from featurize.runtime.files import temporary_name

MAX_WORKERS = 4096
_MEGABYTE = 1 << 20  # as SLURM counts
_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")
_GLIBC = platform.libc_ver()[0] == "glibc"
_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h


def usable_cores() -> int:
    """The cores in the affinity mask, or fewer if a container or SLURM allots fewer."""
    masked = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if masked else os.cpu_count() or 1]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_CPUS_PER_TASK"]))
    for group in _control_groups("cpu"):
        match _numbers(group, "cpu.max") or _numbers(group, "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return max(1, min(limits))


def usable_memory() -> int:
    """The bytes of memory that the machine has, or fewer if a container, SLURM or `ulimit -v` allots fewer.

    It is the limit, not what is free: this process and its neighbours already use some.
    """
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), resource.getrlimit(resource.RLIMIT_AS)[0]]
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_MEM_PER_NODE"]) * _MEGABYTE)
    with suppress(KeyError, ValueError):
        limits.append(int(os.environ["SLURM_MEM_PER_CPU"]) * int(os.environ["SLURM_CPUS_ON_NODE"]) * _MEGABYTE)
    for group in _control_groups("memory"):
        limits += _numbers(group, "memory.max") + _numbers(group, "memory.limit_in_bytes")
    return min(limit for limit in limits if limit > 0)  # SLURM's 0 and the system's -1 mean no limit.


def _control_groups(controller: str) -> list[Path]:
    """The folders of this process's control group and of those above it, whose limits bind it too.

    Version 2 has one tree, and version 1 one for each controller (cgroups(7)). A container may see
    its own group at a tree's root, and none of the folders below.
    """
    try:
        memberships = os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines()
    except OSError:
        return []
    folders = []
    for line in memberships:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS
            group = Path(name.lstrip("/"))
            folders += [root / level for level in (group, *group.parents)]
    return folders


def _numbers(group: Path, *files: str) -> list[int]:
    """The numbers in a control group's files; none if one is missing or sets no limit ("max" or -1)."""
    try:
        numbers = [int(word) for name in files for word in (group / name).read_text().split()]
    except (OSError, ValueError):
        return []
    return numbers if all(number > 0 for number in numbers) else []


def parse_share(text: str, name: str) -> tuple[int, int]:
    """The I and N of "I/N": this process's place among those of a job. `name` is the option's."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(text))
    if not match or int(match[1]) >= int(match[2]):
        raise InputError(f"{option(name, text)}: write I/N with I from 0 to N - 1, such as 0/4")
    return int(match[1]), int(match[2])


def size_thread_pools() -> None:
    """Keep Polars, XLA and BLAS within the usable cores. Call it before importing them."""
    cores = str(usable_cores())
    for name in ("POLARS_MAX_THREADS", "NPROC"):  # XLA sizes its CPU pools by NPROC
        os.environ.setdefault(name, cores)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def spare_address_space() -> None:
    """Under `ulimit -v`, which some batch queues set, reserve no memory that will not be used.

    Arrow's own allocator reserves 1 GB, and glibc 64 MB for each thread. Call it before importing Arrow.
    """
    if _GLIBC:
        import resource

        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
            ctypes.CDLL(None).mallopt(_ARENA_MAX, 1)


@cache
def cache_folder() -> Path:
    """Where compiled code and downloads go: private to this run if the user has no such place."""
    folder = Path(os.environ.get("IRNET_SCREEN_CACHE") or platformdirs.user_cache_dir("irnet-screen"))
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        folder = temporary_name(Path(tempfile.gettempdir()), "cache")
        folder.mkdir(mode=0o700)
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def reuse_freed_memory(huge_blocks: bool = True) -> None:
    """For training: have glibc keep freed blocks, since the next step wants the same sizes again.

    By default it returns each large block to the system, and every step faults the pages back in.
    Screening and featurizing have smaller blocks, and gain next to nothing.

    Args:
        huge_blocks: Whether the process works on blocks of tens of megabytes, as training does. If
            not, nothing changes. Such blocks can be kept only if all threads share one heap.
    """
    if _GLIBC and huge_blocks:
        for parameter, value in {_TRIM_THRESHOLD: 1 << 30, _MMAP_MAX: 0, _ARENA_MAX: 1}.items():
            ctypes.CDLL(None).mallopt(parameter, value)
