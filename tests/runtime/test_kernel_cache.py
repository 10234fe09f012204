"""A cached kernel is the one that its source describes, whatever has changed or been damaged."""

import importlib
import itertools
import sys
from typing import NamedTuple

import numba
import pytest
from numba.core.bytecode import FunctionIdentity

from featurize.runtime import compiling
from featurize.runtime.stamps import stamp

MODULES = {
    "toy_constants": "import numpy as np\nSCALE = 2.0\nSHIFT = 1.0\nTABLE = np.array([10.0, 20.0])\nUNUSED = 5",
    "toy_middle": "from toy_constants import SCALE, TABLE",
    "toy_steps": """
import toy_constants
from featurize.runtime.compiling import inlined
from toy_middle import SCALE

@inlined
def step(x):
    return SCALE * x + toy_constants.SHIFT
""",
    "toy_kernels": """
from featurize.runtime.compiling import inlined, kernel
from toy_middle import TABLE
from toy_steps import step

@kernel
def total(x):
    return step(x) + TABLE[1]

def multiplier(factors):
    @inlined
    def times(x):
        return x * factors[1]

    @kernel
    def multiply(x):
        return times(x)

    return multiply

def caller(first, second):
    return kernel(lambda x: (first(x), second(x)))
""",
}


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Writes the modules, with some text replaced, and imports them as a new process would."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(compiling, "cache_folder", lambda: tmp_path / "cache")

    def load(old="", new=""):
        for name, text in MODULES.items():
            (tmp_path / f"{name}.py").write_text(text.replace(old, new))
            sys.modules.pop(name, None)
        importlib.invalidate_caches()
        return importlib.import_module("toy_kernels")

    return load


def was_compiled(kernel):
    return bool(kernel.stats.cache_misses)


@pytest.mark.parametrize(
    ("old", "new", "expected", "compiled"),
    [
        ("SCALE = 2.0", "SCALE = 3.0", 24.0, True),
        ("SHIFT = 1.0", "SHIFT = 0.5", 22.5, True),
        ("20.0]", "30.0]", 33.0, True),
        ("x + toy", "x - toy", 21.0, True),
        ("UNUSED = 5", "UNUSED = 6", 23.0, False),
        ("@inlined", "@inlined  # A comment", 23.0, False),
    ],
)
def test_a_kernel_is_compiled_again_exactly_when_what_it_uses_changes(imported, old, new, expected, compiled):
    assert imported().total(1.0) == 23.0
    total = imported(old, new).total
    assert (total(1.0), was_compiled(total)) == (expected, compiled)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2].ljust(len(data), b"\0"),
        lambda data: data[len(data) // 2 :].rjust(len(data), b"\0"),
        lambda data: data[: len(data) // 2],
        lambda data: b"",
    ],
)
def test_a_damaged_file_is_replaced(imported, tmp_path, damage):
    imported().total(1.0)
    (file,) = tmp_path.glob("cache/kernels/*")
    file.write_bytes(damage(file.read_bytes()))
    for compiled in (True, False):
        total = imported().total
        assert (total(1.0), was_compiled(total)) == (23.0, compiled)


def test_a_cache_that_cannot_be_written_does_not_stop_a_run(imported, tmp_path):
    (tmp_path / "cache").touch()
    assert imported().total(1.0) == 23.0


def test_each_processor_and_signature_has_its_own_file(imported, tmp_path, monkeypatch):
    total = imported().total
    assert total(1.0) == total(1) == 23.0
    monkeypatch.setattr(total.targetctx.codegen(), "magic_tuple", lambda: ("another", "processor", ""))
    total = imported().total
    assert total(1.0) == 23.0 and was_compiled(total)
    assert len(list(tmp_path.glob("cache/kernels/*"))) == 3


def test_kernels_of_one_factory_from_different_processes_stay_apart(imported, monkeypatch):
    for factor in (2, 3):
        monkeypatch.setattr(FunctionIdentity, "_unique_ids", itertools.count(10**6))  # as each process starts anew
        assert imported().multiplier((0, factor))(5) == 5 * factor
    monkeypatch.setattr(FunctionIdentity, "_unique_ids", itertools.count(2 * 10**6))
    module = imported()
    double, triple = module.multiplier((0, 2)), module.multiplier((0, 3))
    assert (double(5), triple(5)) == module.caller(double, triple)(5) == (10, 15)
    assert not was_compiled(double) and not was_compiled(triple)


def test_the_stamp_knows_the_order_of_an_arguments_fields():
    first, second = (NamedTuple("Pair", [(name, float) for name in names])(0.0, 0.0) for names in ("ab", "ba"))
    assert stamp(numba.typeof(first)) != stamp(numba.typeof(second))
