import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import write_small_network
from hypothesis import HealthCheck, settings

import screen
from featurize.crystals.elements import N_ELEMENTS
from featurize.runtime.resources import reuse_freed_memory
from screen.hulls.embedded import EMBEDDED_FILE

settings.register_profile(
    "quick", max_examples=40, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
reuse_freed_memory(huge_blocks=True)

ROOT = Path(__file__).parents[1]
DATA = ROOT.parent / "shared" / "data"
BIN = Path(sys.executable).parent


@pytest.fixture(scope="session")
def data():
    """The folder of public data sets, which is not part of the repository."""
    if not DATA.is_dir():
        pytest.skip("needs the data sets in ../shared/data")
    return DATA


@pytest.fixture(scope="session", params=["shipped", "mp"])
def relaxed_crystals(request):
    """Crystals at a minimum, with `e_form` and `e_above_hull`: the package's predicted phases, and real ones."""
    if request.param == "mp":
        return pl.read_parquet(request.getfixturevalue("data") / "mp.parquet")
    structure = ("material_id", "lattice", "species", "frac_coords")
    return screen.predicted_phases().select(*structure, e_form="e_form_pred", e_above_hull=0.0)


@pytest.fixture(scope="session", params=["embedded", "2022"])
def stable_phases(request):
    """`formula` and `e_form` on Materials Project's hull: the package's, and a later one."""
    if request.param == "2022":
        return pl.read_csv(request.getfixturevalue("data") / "mp_hull_2022.csv")
    return pl.read_parquet(EMBEDDED_FILE).drop_nulls()


@pytest.fixture(scope="session")
def nequix(data):
    """The published force field, with the elements' energies beside it in the cache."""
    screen.download("mp-elements", from_file=next((data / "downloads").glob("*elemental-reference*")))
    return screen.download("nequix-oam", from_file=data / "downloads" / "nequix-oam-1.nqx")


@pytest.fixture
def small_potential(tmp_path_factory, monkeypatch):
    """A force field with random weights. In this process, every element's own energy is zero."""
    monkeypatch.setattr("screen.relaxation.relaxer.elemental_energies", lambda: np.zeros(N_ELEMENTS))
    return write_small_network(tmp_path_factory.mktemp("potential") / "small.nqx")


@pytest.fixture(scope="session")
def candidates():
    """Six prototypes with ionic and metallic decorations, most of them distorted."""
    recipes = {
        "perovskite": ["Ca,Sr,Ba,K", "Ti,Zr,Nb", "O,F"],
        "heusler": ["Sc,Ti,Mn", "Al,Ga,Sn", "Ni,Pd"],
        "rutile": ["Ti,Sn,Mg", "O,F"],
        "wurtzite": ["Zn,Ga,Al", "S,N"],
        "spinel": ["Mg,Zn", "Al,Ga", "O"],
        "C14": ["Mg,Zr", "Zn,Mn"],
    }
    frame = pl.concat(screen.enumerate_candidates(name, choices) for name, choices in recipes.items())
    rng = np.random.default_rng(0)
    shaken = [
        (np.array(x) + rng.normal(0, 0.01 * (i % 3), len(x))).tolist() for i, x in enumerate(frame["frac_coords"])
    ]
    return frame.drop("formula").with_columns(frac_coords=pl.Series(shaken))


@pytest.fixture(scope="session")
def structures(candidates):
    from benchmarks.peers import pymatgen_structures

    return pymatgen_structures(candidates)


@pytest.fixture(scope="session")
def predictions(candidates):
    return screen.run(candidates)


@pytest.fixture(scope="session")
def labelled():
    """About 600 crystals, labelled by the default model, to train on."""
    frame = pl.concat(
        [
            screen.enumerate_candidates("heusler", ["Sc-Ni", "Al,Ga,In,Sn,Zn", "Fe-Cu,Pd,Pt"]),
            screen.enumerate_candidates("perovskite", ["alkali,alkaline-earth", "Sc-Zn,Zr,Nb", "O,F,Cl"]),
        ]
    )
    return frame.with_columns(e_form=screen.run(frame, hull="none")["e_form_pred"])


@pytest.fixture
def command(tmp_path):
    """Run an installed command in a scratch folder, and check its exit status."""

    def run(*words, status=0, env=None, background=False):
        argv, environment = [str(BIN / words[0]), *map(str, words[1:])], os.environ | (env or {})
        if background:
            return subprocess.Popen(argv, cwd=tmp_path, env=environment, stderr=subprocess.PIPE, text=True)
        result = subprocess.run(argv, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run
