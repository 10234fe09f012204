import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import laplace

import screen
from featurize import parse_formulas
from screen.predictions import stability
from screen.predictions.stability import FLAGS, hull_columns, p_stable, p_stable_if_blind, parse_flags

CALCIUM_OXIDE = pl.DataFrame({"formula": ["CaO"], "e_form": [-3.3]})


def odds(chance):
    return chance / (1 - chance)


@given(st.floats(-0.3, 0.3), st.floats(0.03, 0.5))
def test_p_stable_is_a_laplace_chance_moved_by_bayes_rule(e_above_hull, std):
    error = laplace(e_above_hull, std / np.sqrt(2))
    assert error.std() == pytest.approx(std)
    likelihood_ratio = odds(error.cdf(0)) / odds(stability.NEUTRAL_SHARE)
    chance = p_stable(np.array([e_above_hull]), np.array([std]))
    assert odds(chance) == pytest.approx(likelihood_ratio * odds(stability.TYPICAL_SHARE), rel=1e-6)
    assert odds(p_stable_if_blind(chance)) == pytest.approx(likelihood_ratio * odds(stability.BLIND_SHARE), rel=1e-6)


def test_p_stable_on_values_worked_by_hand():
    # On the hull the Laplace odds are 1, and the prior multiplies them by (24/76) / (36/64) = 32/57.
    found = p_stable(np.array([0.0, -50.0, 50.0, np.nan]), np.full(4, 0.05))
    assert found == pytest.approx([32 / 89, 1, 0, np.nan], nan_ok=True)


def test_a_wider_spread_makes_p_stable_less_sure():
    narrow, wide = (p_stable(np.array([-0.05, 0.05]), np.full(2, std)) for std in (0.02, 0.2))
    assert narrow[0] > wide[0] > wide[1] > narrow[1]


def test_the_p_stable_column_follows_from_the_rows_own_distance_and_spread(predictions):
    expected = p_stable(predictions["e_above_hull_pred"].to_numpy(), predictions["e_form_std"].to_numpy())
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
