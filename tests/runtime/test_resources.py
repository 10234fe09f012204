"""The limits that containers and SLURM set, in the files and variables where they set them."""

import os

import pytest

from featurize.runtime import resources
from featurize.runtime.resources import usable_cores, usable_memory

GB = 1 << 30
UNLIMITED_V1 = 9223372036854771712


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up a machine of 64 cores and 256 GB with these control groups and variables."""
    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", {"SC_PAGE_SIZE": 4096, "SC_PHYS_PAGES": 256 * GB // 4096}.get)
    monkeypatch.setattr(resources, "_CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "_MEMBERSHIPS", tmp_path / "memberships")

    def set_up(files):
        for name, value in files.items():
            if name.isupper():
                monkeypatch.setenv(name, str(value))
            else:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(f"{value}\n")

    return set_up


CASES = {
    "no control groups": ({}, 64, 256),
    "v2, no limit": ({"memberships": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, 64, 256),
    "v2, a container": ({"memberships": "0::/", "cpu.max": "250000 100000", "memory.max": 4 * GB}, 3, 4),
    "v2, limited above its own group": (
        {
            "memberships": "0::/slurm/job_7/step_0",
            "slurm/job_7/cpu.max": "200000 100000",
            "slurm/job_7/memory.max": 8 * GB,
            "slurm/job_7/step_0/cpu.max": "max 100000",
            "slurm/job_7/step_0/memory.max": "max",
            "slurm/job_8/memory.max": GB,
        },
        2,
        8,
    ),
    "v1, a container that sees its group as the root": (
        {
            "memberships": "5:memory:/docker/ab\n3:cpu,cpuacct:/docker/ab\n1:name=systemd:/docker/ab\n0::/",
            "cpu/cpu.cfs_quota_us": 50000,
            "cpu/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": 2 * GB,
        },
        1,
        2,
    ),
    "v1, a job on a host": (
        {
            "memberships": "5:memory:/slurm/job_7\n4:cpuset:/other\n3:cpuacct,cpu:/slurm/job_7",
            "cpu/cpu.cfs_quota_us": -1,
            "cpu/cpu.cfs_period_us": 100000,
            "cpu/slurm/job_7/cpu.cfs_quota_us": 400000,
            "cpu/slurm/job_7/cpu.cfs_period_us": 100000,
            "memory/memory.limit_in_bytes": UNLIMITED_V1,
            "memory/slurm/job_7/memory.limit_in_bytes": 16 * GB,
        },
        4,
        16,
    ),
    "--mem": ({"SLURM_CPUS_PER_TASK": 6, "SLURM_MEM_PER_NODE": 3072}, 6, 3),
    "--mem=0": ({"SLURM_MEM_PER_NODE": 0}, 64, 256),
    "--mem-per-cpu": ({"SLURM_MEM_PER_CPU": 2048, "SLURM_CPUS_ON_NODE": 4}, 64, 8),
}


@pytest.mark.parametrize(("files", "cores", "gigabytes"), CASES.values(), ids=CASES)
def test_the_tightest_limit_holds(machine, files, cores, gigabytes):
    machine(files)
    assert (usable_cores(), usable_memory()) == (cores, gigabytes * GB)
