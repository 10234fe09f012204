import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import disguised, native
from hypothesis import given
from hypothesis import strategies as st
from matminer.featurizers.composition import IonProperty
from pymatgen.core import Composition, Element
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from benchmarks.peers import matminer_features, pymatgen_structures, ward_featurizer
from featurize import FEATURE_LABELS, InputError, WardFeaturizer, featurize, parse_formulas, reduced_formulas
from featurize.crystals.charges import is_charge_balanced

compositions = st.dictionaries(st.integers(1, 103).map(Element.from_Z), st.integers(1, 24), min_size=1, max_size=5).map(
    Composition
)


def values(structures):
    return featurize(structures).select(FEATURE_LABELS).to_numpy()


def assert_equal_to_matminer(structures):
    expected = matminer_features(structures, ward_featurizer())
    assert expected.columns == FEATURE_LABELS
    assert values(structures) == pytest.approx(expected.to_numpy(), rel=1e-4, abs=1e-4)


def test_features_equal_matminers(structures):
    one_atom_and_gaps = native(
        ([[0, 2, 2], [2, 0, 2], [2, 2, 0.1]], [29], [[0, 0, 0]]),
        (np.diag([4.0, 4.2, 4.4]), [2, 70, 54], [[0, 0, 0], [0.5, 0.5, 0.4], [0.5, 0, 0.7]]),
    )
    assert_equal_to_matminer(structures[::10] + pymatgen_structures(one_atom_and_gaps))


def test_features_equal_matminers_on_crystals_at_a_minimum(relaxed_crystals):
    table = relaxed_crystals.filter(pl.col("species").list.len() < 25)
    assert_equal_to_matminer(pymatgen_structures(table.sample(10, seed=0)))


def test_features_equal_matminers_on_real_candidates(data):
    table = pl.read_parquet(data / "wbm_initial.parquet").filter(pl.col("species").list.len() < 25)
    assert_equal_to_matminer(pymatgen_structures(table.sample(10, seed=0)))


def test_features_ignore_the_choice_of_cell(structures):
    others = [disguised(structure, seed) for seed, structure in enumerate(structures)]
    assert values(others) == pytest.approx(values(structures), rel=1e-4, abs=1e-4)


@given(compositions)
def test_formulas_and_charge_balance_agree_with_pymatgen_and_matminer(composition):
    parsed = parse_formulas(pl.Series([composition.formula, composition.reduced_formula]))
    assert reduced_formulas(parsed).to_list() == [composition.reduced_formula] * 2
    assert parsed.keys()[0] == parsed.keys()[1]
    if len(composition) > 1:
        assert is_charge_balanced(parsed)[0] == IonProperty(fast=True).featurize(composition)[0]


@given(st.text("CaOHNx()[]. 0129\n₂", max_size=30))
def test_any_text_is_one_row_of_formula(text):
    assert reduced_formulas(parse_formulas(pl.Series([text, "NaCl"])))[1:].to_list() == ["NaCl"]


def test_charge_balance_of_forty_elements_finishes():
    formula = "".join(f"{Element.from_Z(z)}{z % 7 + 1}" for z in range(20, 62) if z not in (36, 54)) + "O200"
    assert is_charge_balanced(parse_formulas(pl.Series([formula])))[0]


def test_command_keeps_columns_and_bad_rows(command, candidates, tmp_path):
    frame = candidates.with_columns(status=pl.lit("mine"), lattice=pl.when(pl.int_range(pl.len()) > 0).then("lattice"))
    frame.write_parquet(tmp_path / "in.parquet")
    command("featurize", "in.parquet", "-o", "out.parquet", "--keep", "status")
    out = pl.read_parquet(tmp_path / "out.parquet")
    assert out.columns == ["material_id", "formula", "status", *FEATURE_LABELS, "detail", "input_status"]
    assert out.select("status", "detail").row(0) == ("degenerate_cell", "it has no cell")
    assert set(out.select(FEATURE_LABELS).row(0)) == {None}
    assert out[1:].drop("input_status").equals(featurize(candidates[1:]))


def test_native_input_imports_nothing_heavy(candidates, tmp_path):
    candidates.write_parquet(tmp_path / "in.parquet")
    check = "import sys, {0}; {0}.{1}('in.parquet', 'out.parquet'); assert not {2} & set(sys.modules)"
    for words in (
        ("featurize", "featurize", {"jax", "pymatgen", "pandas"}),
        ("screen", "run", {"pymatgen", "matminer", "orbax"}),
    ):
        subprocess.run([sys.executable, "-c", check.format(*words)], cwd=tmp_path, check=True)


def test_matminer_interface(structures):
    table = WardFeaturizer().featurize_dataframe(pd.DataFrame({"structure": structures}), "structure")
    assert np.array_equal(table[FEATURE_LABELS].to_numpy(), values(structures))
    volumes = [structure.volume / len(structure) for structure in structures]
    assert make_pipeline(WardFeaturizer(), Ridge()).fit(structures, volumes).score(structures, volumes) > 0.9
    with pytest.raises(InputError, match="structure 1: unreadable"):
        WardFeaturizer().featurize_many([structures[0], None])
    assert np.isnan(WardFeaturizer().featurize_many([structures[0], None], ignore_errors=True)[1]).all()
