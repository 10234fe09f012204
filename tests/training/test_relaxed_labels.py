"""Learning from the output of `screen relax`."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import screen
import train
from featurize import InputError, read_crystals
from featurize.crystals.arrays import offsets_of
from featurize.crystals.compositions import Compositions
from featurize.io.layouts import Layout
from featurize.io.source import Source
from train.data.dataset import Cleaning, build_dataset
from train.data.relaxations import before_relaxation
from train.data.targets import layout_with_target, with_target
from train.networks.architectures import architecture_named
from train.networks.layers import Output
from train.prediction.spread import fit_spread, predict_spread
from train.storage.folder import save_model
from train.storage.seen import Seen


@pytest.fixture(scope="module")
def relaxations(labelled):
    """In the layout of `screen relax`. Each cell has grown by a tenth along one edge; three rows teach nothing."""
    stretch = np.repeat([1.1, 1, 1], 3)
    return labelled.select(
        "material_id",
        "species",
        "frac_coords",
        lattice=pl.Series((np.array(labelled["lattice"].to_list()) * stretch).tolist()),
        initial_lattice="lattice",
        initial_frac_coords="frac_coords",
        e_form_pred="e_form",
        e_form_std=0.03,
        relaxed=pl.int_range(pl.len()) > 0,
        flags=pl.Series(["", "volume,unconverged", "excess_anion", "rare_element"] + [""] * (len(labelled) - 4)),
    )


def rows_of(table, folder):
    source = Source(table, layout_with_target(Layout(), None))
    chunks = (before_relaxation(with_target(chunk, None), with_relaxed=True) for chunk in source.chunks())
    return build_dataset([("table", chunks)], architecture_named("site-irnet"), folder, Cleaning(), workers=1)


def test_the_unrelaxed_cells_get_the_relaxed_energies_and_volumes(relaxations, labelled, tmp_path):
    data = rows_of(relaxations, tmp_path)
    assert data.dropped == [{"flagged": 2, "not relaxed": 1}]
    given = read_crystals(labelled[3:])
    n = len(given)
    np.testing.assert_allclose(data.store.crystals.lattice[:n], given.lattice)
    np.testing.assert_allclose(data.column("e_form")[:n], labelled["e_form"][3:], atol=1e-6)
    np.testing.assert_allclose(np.exp(data.column("log_volume")[:n]), 1.1 * given.volume_per_atom, rtol=1e-5)
    np.testing.assert_allclose(data.store.crystals.volume_per_atom[n:], 1.1 * given.volume_per_atom[::6])


def test_stored_graphs_are_the_encoded_ones_to_their_rounding(candidates, tmp_path):
    data = rows_of(candidates.with_columns(e_form=0.0), tmp_path)
    rows = np.arange(len(data))[::-3]
    for stored, encoded in zip(data.store.drawn(rows), data.inputs(rows), strict=True):
        np.testing.assert_allclose(stored, encoded, atol=2.5e-4)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_what_screen_relax_writes_is_read(candidates, small_potential, tmp_path, suffix):
    path = tmp_path / f"relaxed.{suffix}"
    relaxed = screen.relax(candidates[:6], path, potential=small_potential, tolerance=1, hull="none").collect()
    chunk = before_relaxation(with_target(next(Source(path, layout_with_target(Layout(), None)).chunks()), None))
    done = relaxed["relaxed"].to_numpy()
    assert done.any()
    np.testing.assert_allclose(chunk.crystals.lattice[done], read_crystals(candidates[:6]).lattice[done], atol=1e-5)
    np.testing.assert_allclose(chunk.columns["e_form"], relaxed["e_form_pred"], atol=1e-5)


def test_pretraining_goes_on_from_a_model_and_calibrates_on_every_data_set(relaxations, labelled, tmp_path):
    options = {"energy_scale": "mp2020", "epochs": 2, "validation_fraction": 0.2, "batch_size": 64}
    first = train.pretrain(labelled, tmp_path / "first", arch="irnet17-composition", widths="32x2", **options)
    second = train.pretrain(
        [labelled, relaxations], tmp_path / "second", base=first, widths="32", learning_rate=1e-9, **options
    )
    assert second.architecture == replace(first.architecture, widths=(32,))
    np.testing.assert_allclose(second.weights["energy/kernel"], first.weights["energy/kernel"], atol=1e-6)
    assert second.card["base"]["digest"] == first.digest
    assert "--from first" in second.card["command"]
    assert second.card["scores"]["validation_of_data_set_2"]["rows"] == second.card["split"]["calibration"] > 50
    with pytest.raises(InputError, match="decides the network"):
        train.pretrain(labelled, tmp_path / "third", base=first, arch="irnet17")
    with pytest.raises(InputError, match="can only lose last blocks"):
        train.pretrain(labelled, tmp_path / "third", base=first, widths="64")


def test_fine_tuning_scores_the_unrelaxed_cells(relaxations, labelled, tmp_path):
    table = relaxations[:60].with_columns(energy_scale=pl.lit("MP2020"))
    with pytest.raises(InputError, match=r"several scales \(lab, mp2020\)"):
        train.finetune(table, tmp_path, base="site-irnet-mp", energy_scale="lab")
    model = train.finetune(table, tmp_path, base="site-irnet-mp", epochs=1)
    assert model.energy_scale == "mp2020"
    assert np.array_equal(model.dft_compositions, train.load_model("site-irnet-mp").dft_compositions)
    assert model.card["data"]["rows"] == 57
    # The energies are the base model's own for the cells as they were given.
    assert model.card["scores"]["held_out_before_finetuning"]["mae"] < 1e-4


def test_the_labels_own_error_widens_the_spread():
    rng = np.random.default_rng(0)
    output = Output(np.zeros((20_000, 1)), rng.normal(size=(20_000, 4)))
    errors = rng.laplace(scale=0.03, size=20_000)
    alone, with_labels = (fit_spread(output, errors, np.full(20_000, std)) for std in (np.nan, 0.03 * np.sqrt(2)))
    # The sum of two equal Laplace errors is 1.5 times as large as one, in the mean.
    ratio = predict_spread(with_labels, output).mean() / predict_spread(alone, output).mean()
    assert ratio == pytest.approx(1.5, rel=0.03)


def test_labelled_compositions_are_stored_exactly_in_under_two_bytes_each(tmp_path):
    rng = np.random.default_rng(0)
    n_rows = 200_000
    sizes = rng.choice([2, 3, 4, 7], n_rows, p=[0.19, 0.8, 0.009, 0.001])
    content = Compositions.tally(rng.integers(1, 90, sizes.sum()), offsets_of(sizes), rng.integers(1, 4, sizes.sum()))
    is_label = rng.random(n_rows) < 0.99
    seen = Seen(content.keys()[:1])
    for rows in np.arange(n_rows).reshape(2, -1):
        seen = seen.with_rows(content.take(rows), is_label[rows])
    save_model(replace(train.load_model("site-irnet-mp"), seen=seen, dft_compositions=seen.hashed[:9]), tmp_path)
    assert (tmp_path / "seen.npz").stat().st_size < 2 * n_rows
    loaded = train.load_model(tmp_path)
    assert np.array_equal(loaded.fitted_compositions, np.unique(content.keys()))
    assert np.array_equal(loaded.dft_compositions, seen.hashed[:9])
