import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import screen
from featurize import parse_formulas
from screen.predictions.stability import FITTED, FLAGS, ChanceCurve, hull_columns, parse_flags
from scripts.fit_stability import fitted_curve

CALCIUM_OXIDE = pl.DataFrame({"formula": ["CaO"], "e_form": [-3.3]})


@given(st.floats(-3, 3), st.floats(0.001, 0.3), st.floats(0.01, 0.5))
def test_p_stable_falls_with_the_distance_and_is_never_certain(e_above_hull, further, std):
    nearer, farther = FITTED(np.array([e_above_hull, e_above_hull + further]), np.full(2, std))
    assert 1 > nearer > farther > 0


def test_the_curve_on_values_worked_by_hand():
    # asinh(3/4) = ln 2, so there the odds are 2 to the power of minus the steepness.
    curve = ChanceCurve(offset=1, steepness=3, width=2, wariness=10)
    found = curve(np.array([0.0, 0.15, -0.15, np.nan]), np.full(4, 0.1))
    assert found == pytest.approx([1 / 2, 1 / 9, 8 / 9, np.nan], nan_ok=True)


def test_the_fit_finds_the_curve_that_the_labels_were_drawn_from():
    rng = np.random.default_rng(0)
    distance, std = rng.uniform(-0.2, 0.2, 20_000), rng.uniform(0.02, 0.2, 20_000)
    chance = ChanceCurve(offset=0.3, steepness=2, width=0.7, wariness=5)(distance, std)
    label = np.where(rng.random(len(std)) < chance, -1.0, 1.0)
    rows = pl.DataFrame({"e_above_hull_pred": distance, "e_form_std": std, "label": label, "label_std": std / 10})
    assert np.abs(fitted_curve(rows, np.ones(1))(distance, std) - chance).max() < 0.03


def test_a_wider_spread_makes_p_stable_less_sure():
    narrow, wide = (FITTED(np.array([-0.05, 0.05]), np.full(2, std)) for std in (0.02, 0.2))
    assert narrow[0] > wide[0] > wide[1] > narrow[1]


def test_the_p_stable_column_follows_from_the_rows_own_distance_and_spread(predictions):
    expected = FITTED(predictions["e_above_hull_pred"].to_numpy(), predictions["e_form_std"].to_numpy())
    assert predictions["p_stable"].to_numpy() == pytest.approx(expected)


def test_flags_may_be_left_out_and_are_listed_in_order():
    flags = {"collapsed": np.array([True, False, True]), "volume": np.array([True, False, False])}
    compositions = parse_formulas(pl.Series(["CaO", "KF", "CaO"]))
    hull = screen.load_hull(CALCIUM_OXIDE, "mine")
    columns = hull_columns(compositions, np.array([-3, -3, np.nan]), np.ones(3), flags, hull)
    assert columns["flags"].to_list() == ["volume,collapsed", "outside_reference", ""]


def test_a_flag_of_the_users_own_is_kept():
    flags = parse_flags(pl.Series(["low_volume, vacuum", None]))
    columns = hull_columns(parse_formulas(pl.Series(["CaO", "CaO"])), np.zeros(2), np.ones(2), flags, None)
    assert columns["flags"].to_list() == ["vacuum,low_volume", ""]


def test_flags_that_do_not_depend_on_the_hull_survive_another_hull():
    kept = [name for name in FLAGS if name not in ("outside_reference", "too_many_elements")]
    rows = pl.DataFrame({"flags": [f"outside_reference,{name}" for name in kept], "material_id": kept})
    rows = rows.with_columns(formula=pl.lit("CaO"), e_form_pred=-3.4, e_form_std=0.1, status=pl.lit("ok"))
    options = {"hull": CALCIUM_OXIDE, "hull_scale": "mine", "energy_scale": "mine"}
    chosen = screen.select(rows, top=len(kept), include_flagged=True, keep_duplicates=True, **options)
    assert dict(chosen.select("material_id", "flags").iter_rows()) == {name: name for name in kept}
