import functools
import gzip
import hashlib
import http.server
import json
import threading

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.analysis.phase_diagram import PDEntry, PhaseDiagram
from pymatgen.core import Composition
from pymatgen.entries.computed_entries import ComputedEntry

import screen
from featurize import InputError, parse_formulas, read_crystals
from screen import downloads, load_hull
from screen.hulls.loading import EMBEDDED_FILE

ELEMENTS = ["Li", "Fe", "P", "O", "Ni", "S"]
PHASES = {"Ca(OH)2": -2.3, "NaN": -0.1, "CaO": -3.3, "H2O": -1.3}
CLEAN = "formula,e_form\n" + "".join(f"{formula},{energy}\n" for formula, energy in PHASES.items())


def energies(hull, *formulas):
    return hull.energy(parse_formulas(pl.Series(formulas)))


def diagram(formulas, e_form, elements):
    phases = [(Composition(formula), energy) for formula, energy in zip(formulas, e_form, strict=True)]
    return PhaseDiagram([PDEntry(c, e * c.num_atoms) for c, e in phases] + [PDEntry(e, 0) for e in elements])


@given(st.integers(0, 2**32 - 1), st.integers(2, 6), st.booleans())
def test_energy_agrees_with_pymatgen(seed, n_elements, degenerate):
    rng, elements = np.random.default_rng(seed), ELEMENTS[:n_elements]
    amounts = rng.integers(1, 4, (50, n_elements)) * (rng.random((50, n_elements)) < 0.6)
    formulas = ["".join(f"{e}{n}" for e, n in zip(elements, row, strict=True) if n) for row in amounts if row.any()]
    compounds = [formula for formula in formulas[10:] if len(Composition(formula)) > 1]
    e_form = rng.uniform(-2, 0.3, len(compounds)).round(0 if degenerate else 6)
    hull = load_hull(pl.DataFrame({"formula": compounds, "e_form": e_form}), "mine")
    truth = diagram(compounds, e_form, elements)
    assert energies(hull, *formulas) == pytest.approx(
        [truth.get_hull_energy_per_atom(Composition(f)) for f in formulas], abs=1e-6
    )


def test_distances_are_those_of_the_wbm_truth(data):
    rows = pl.read_parquet(data / "wbm_dev_truth.parquet").join(
        pl.read_parquet(data / "wbm_initial.parquet"), on="material_id"
    )
    floor = load_hull(data / "mp_hull_2022.csv").energy(read_crystals(rows).compositions)
    assert np.abs(rows["e_form"] - floor - rows["e_above_hull"]).max() < 1e-6


def test_decomposition_and_reference():
    hull, queries = (
        load_hull(pl.read_csv(CLEAN.encode()), "mine"),
        parse_formulas(pl.Series(["Ca2O", "Ca2O2", "CaK", "K"])),
    )
    assert hull.decomposition(queries).to_list() == ["0.67 CaO + 0.33 Ca", "1.00 CaO", "0.50 Ca + 0.50 K", "1.00 K"]
    assert hull.has_formula(queries).tolist() == [False, True, False, False]
    assert hull.is_outside(queries).tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN + "CaO,-1\nCa,0\nO2,0.1\nCa2O2,-3.3\n",
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        "My hull, with formula and energy\n\n" + CLEAN.replace("\n", "\n,\n"),
        CLEAN.replace(",", "\t")
        .replace("-", "−")
        .replace("formula", " FORMULA ")
        .replace("e_form", "E_Form (eV/atom)"),
        CLEAN.replace("e_form", "formation_energy_per_atom") + "MgO,\n",
    ],
)
def test_hull_files_as_people_save_them(text, tmp_path):
    (tmp_path / "a.csv").write_text(text, newline="")
    assert energies(load_hull(tmp_path / "a.csv", "mine"), *PHASES) == pytest.approx(list(PHASES.values()))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("nacl,-2", "not a chemical formula"),
        ("NaCl,-2,1", "3 cells"),
        ("NaCl,low", "not a number"),
        ("NaCl,-411", "in kJ"),
        ("Na,-1.3", "total energies"),
        ("Total,-7", "row of totals"),
    ],
)
def test_a_bad_row_is_named(row, cause, tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN + row)
    with pytest.raises(InputError, match=f"a.csv, row 6: .*{cause}"):
        load_hull(tmp_path / "a.csv", "mine")


def test_no_scale_is_guessed(candidates):
    table = pl.read_parquet(EMBEDDED_FILE).drop_nulls()
    oxide = pl.col("formula").str.contains("O([^s]|$)")
    assert load_hull(table).energy_scale == "mp2020"
    for other in (table.filter(~oxide), table.with_columns(pl.col("e_form") + 0.1 * oxide), table[:5]):
        with pytest.raises(InputError, match="--hull-scale"):
            load_hull(other)
    with pytest.raises(InputError, match=r"'mp2020'.*'oqmd'.*--hull none"):
        screen.run(candidates, hull=table, hull_scale="oqmd")
    with pytest.raises(InputError, match="'experiment'"):
        screen.run(candidates, model="expt")


def test_own_results_lower_the_hull():
    both = load_hull(["embedded", pl.DataFrame({"formula": ["SrTiO3"], "e_form": [-4.0]})], "mp2020")
    assert energies(both, "SrTiO3", "NaCl") == pytest.approx([-4.0, *energies(load_hull(), "NaCl")])


def test_total_energies_get_mp2020_corrections(tmp_path):
    entries = [
        ComputedEntry(f, e, parameters={"run_type": "GGA"}) for f, e in {"Mg": -1.6, "O2": -9.9, "MgO": -12.0}.items()
    ]
    (tmp_path / "a.json").write_text(json.dumps([entry.as_dict() for entry in entries]))
    for given_as in (entries, tmp_path / "a.json"):
        assert energies(load_hull(given_as), "MgO") == pytest.approx((-12.0 - 0.687 + 1.6 + 4.95) / 2)
    with pytest.raises(InputError, match="none for Mg"):
        load_hull(entries[1:])
    with pytest.raises(InputError, match="row 4: this total energy cannot be given MP2020"):
        load_hull([*entries, ComputedEntry("FeO", -14, parameters={"run_type": "GGA"})])


def test_download_checks_and_keeps_a_file(tmp_path, monkeypatch):
    content = gzip.compress(CLEAN.replace("e_form", "formation_energy_per_atom").encode())
    (tmp_path / str(downloads.DOWNLOADS["mp-hull"].number)).write_bytes(content)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("IRNET_SCREEN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(downloads, "cache_folder", lambda: tmp_path / "cache")
        with pytest.raises(InputError, match="md5"):
            screen.download("mp-hull")
        with pytest.raises(InputError, match="cannot fetch"):
            screen.download("wbm-truth")
        listed = downloads.DOWNLOADS["mp-hull"]._replace(md5=hashlib.md5(content).hexdigest())
        monkeypatch.setitem(downloads.DOWNLOADS, "mp-hull", listed)
        assert screen.download("mp-hull").read_bytes() == content
        server.shutdown()
    assert energies(load_hull("mp-hull"), "CaO") == pytest.approx(-3.3)
