"""The parts of a model, each by itself: architectures, spread, correction, donors, precision and vacuum."""

import json
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace

import jax
import numpy as np
import polars as pl
import pytest
from ase.build import bulk, fcc111, graphene, molecule, nanotube
from helpers import disguised, native
from hypothesis import given
from hypothesis import strategies as st
from pymatgen.io.ase import AseAtomsAdaptor
from scipy.stats import multivariate_normal

import screen
import train
from featurize import InputError, read_crystals
from featurize.graphs.encoding import encode_crystals
from featurize.io.layouts import Layout
from featurize.io.source import Source
from train.data.borrowing import find_donors
from train.data.dataset import Cleaning, build_dataset
from train.networks.architectures import ARCHITECTURES, SiteIRNetArchitecture, architecture_named
from train.networks.functional import Network
from train.networks.layers import Output, _fast_product
from train.prediction import correction
from train.prediction.spread import fit_spread, predict_spread
from train.storage.folder import SHIPPED


def test_a_new_setting_refuses_no_stored_model(monkeypatch):
    @dataclass(frozen=True)
    class Later(SiteIRNetArchitecture):
        dropout: float = 0.0

    digest = train.load_model("expt").digest
    monkeypatch.setitem(ARCHITECTURES, "site-irnet", Later())
    loaded = train.load_model("expt")
    assert loaded.architecture.dropout == 0 and loaded.digest == digest


@pytest.mark.parametrize(
    ("change", "lacking"),
    [
        (lambda manifest: manifest.update(encoding_version=3), "version 3 of the encoding 'sites-2'"),
        (lambda manifest: manifest["architecture"].update(reads="sites-9"), "the encoding 'sites-9'"),
        (lambda manifest: manifest["architecture"].update(kind="other"), "the network 'other'"),
        (lambda manifest: manifest["architecture"].update(dropout=0.1), "the setting 'dropout'"),
    ],
)
def test_a_model_of_a_later_release_says_what_is_lacking(change, lacking, tmp_path):
    path = shutil.copytree(SHIPPED / "site-irnet-mp", tmp_path / "model") / "model.json"
    change(manifest := json.loads(path.read_text()))
    path.write_text(json.dumps(manifest))
    with pytest.raises(InputError, match=f"{lacking}.*upgrade"):
        train.load_model(path.parent)


def test_the_probes_notice_a_setting_that_the_arrays_do_not(candidates):
    model = train.load_model("irnet-mp")
    with pytest.raises(InputError, match="for the probe crystal"):
        screen.run(candidates, model=replace(model, architecture=replace(model.architecture, shortcuts=False)))


def test_loading_a_model_imports_no_jax():
    code = "import sys, train; train.load_model('expt').architecture.reads; assert 'jax' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_blocks_are_frozen_whole_and_from_the_input():
    network = Network(architecture_named("irnet17", "4x12"))
    assert {name.split("/")[1] for name in network.in_first_blocks(2)} == {"0", "1"}
    assert network.in_first_blocks(12) == {name for name in network.shapes if name.startswith("blocks/")}
    assert len(network.block_matrices) == 13  # The first block also projects its input.


def test_the_spread_recovers_that_of_laplace_errors():
    rng = np.random.default_rng(0)
    state = rng.normal(size=(20_000, 4)).astype(np.float32)
    head = rng.normal(-3, 0.5, len(state)).astype(np.float32)
    scale = np.exp(0.8 * head + 0.3 * state[:, 1])
    output = Output(state[:, :1], state, head)
    weights = fit_spread(output, rng.laplace(0, scale))
    ratio = predict_spread(weights, output) / (np.sqrt(2) * scale)
    assert np.quantile(ratio, [0.01, 0.99]) == pytest.approx(1, abs=0.1)
    far = Output(state[:2, :1], np.array([[0, -99, 0, 0], [0, 99, 0, 0]], np.float32), head[:2])
    least, most = predict_spread(weights, far)
    assert scale.min() < least and most < 5 * scale.max()


def test_the_shipped_spread_ranks_the_errors_on_new_candidates(data):
    truth = pl.read_parquet(data / "wbm_dev_truth.parquet").gather_every(20)
    rows = pl.read_parquet(data / "wbm_initial.parquet").join(truth, on="material_id")
    found = screen.run(rows, hull="none").with_columns(error=(pl.col("e_form_pred") - rows["e_form"]).abs())
    by_spread = found.sort("e_form_std")["error"]
    assert by_spread.tail(500).mean() > 2 * by_spread.head(500).mean()


def test_the_correction_is_a_gaussian_process(candidates):
    rng = np.random.default_rng(0)
    compositions = read_crystals(candidates).compositions
    output = Output(rng.normal(size=(len(compositions), 1)), rng.normal(size=(len(compositions), 3)))
    errors = 0.1 * output.e_form[:, 0] + 0.2 + rng.normal(0, 0.01, len(compositions))
    fitted, left_out = correction.fit_correction(output, compositions, errors)
    assert np.abs(errors + fitted(output, compositions)).mean() < np.abs(left_out).mean() < 0.015
    points = correction._points(output, compositions, fitted.scale, fitted.feature_scale)
    comparisons = correction._compared(points, points)

    def log_posterior(sizes):
        covariance = sum(correction._kernels(sizes, comparisons)) + np.exp(2 * sizes[-1]) * np.eye(len(errors))
        return multivariate_normal(cov=covariance).logpdf(errors) - np.square(sizes - correction._PRIOR).sum() / 2

    steps = 0.3 * np.concatenate([np.eye(8), -np.eye(8)])
    assert log_posterior(fitted.sizes) > max(log_posterior(fitted.sizes + step) for step in steps)
    assert not jax.config.jax_enable_x64


def test_donors_are_isostructural_lenders_with_their_elements_lined_up(tmp_path):
    recipes = {
        "perovskite": ["Ca,Sr,Ba", "Ti,Zr", "O,F"],
        "rutile": ["Ti,Sn,Mg", "O,F"],
        "wurtzite": ["Zn,Ga", "S,N"],
        "spinel": ["Mg", "Al", "O"],
    }
    frame = pl.concat(screen.enumerate_candidates(name, choices) for name, choices in recipes.items())
    source = Source(frame.with_columns(e_form=-1.0), Layout(keep=("e_form",)))
    data = build_dataset([("", source.chunks())], ARCHITECTURES["site-irnet"], tmp_path, Cleaning(), 1)
    rows = np.arange(len(data))
    lenders = rows[rows % 3 > 0]
    donors = find_donors(data, lenders)
    prototype = np.array([name.split("-")[0] for name in frame["material_id"]])
    assert (donors.exist() == (prototype != "spinel")).all()
    assert (prototype[donors.rows] == prototype[:, None]).all()
    assert np.isin(donors.rows[donors.exist()], lenders).all()
    # A prototype's cells differ only in size, which the graph ignores, so a right borrowing changes nothing.
    rows = rows[prototype != "wurtzite"]  # Its two sites are alike, so either way round is right.
    borrowed = donors.graphs(data, rows, 1, np.random.default_rng(0))
    np.testing.assert_array_equal(borrowed.element, data.inputs(rows).element)
    np.testing.assert_allclose(borrowed.nodes, data.inputs(rows).nodes, atol=1e-4)


def test_a_bfloat16_product_rounds_its_factors_and_not_its_sums():
    rng = np.random.default_rng(0)
    x, kernel, upstream = rng.normal(size=(3, 256, 256)).astype(np.float32)

    def rounded(array):
        return array.astype(jax.numpy.bfloat16).astype(float)

    product, backward = jax.vjp(_fast_product, x, kernel)
    by_x, by_kernel = backward(upstream)
    np.testing.assert_allclose(product, rounded(x) @ rounded(kernel), atol=1e-3)
    np.testing.assert_allclose(by_x, rounded(upstream) @ rounded(kernel).T, atol=1e-3)
    np.testing.assert_allclose(by_kernel, x.T @ upstream, atol=1e-3)


@pytest.mark.parametrize("model", ["irnet-mp", "site-irnet-mp"])
def test_bfloat16_moves_energies_by_a_few_mev(model, candidates):
    exact, fast = (screen.run(candidates, model=model, hull="none", precision=p) for p in ("float32", "bfloat16"))
    moved = (fast["e_form_pred"] - exact["e_form_pred"]).abs()
    assert 1e-5 < moved.mean() < 3e-3 and moved.max() < 0.015


def boxed(atoms, vacuum, axes=(0, 1, 2)):
    atoms.center(vacuum / 2, axis=axes)
    atoms.pbc = True
    return AseAtomsAdaptor.get_structure(atoms)


def open_framework(rod):
    """Chains of silicon along the edges of a cube, which leave a pore `rod` bonds wide."""
    sites = {tuple(np.roll([step / rod, 0, 0], axis)) for step in range(rod) for axis in range(3)}
    return read_crystals(native((2.3 * rod * np.eye(3), [14] * len(sites), sorted(sites)))).to_pymatgen(0)


def with_guest(framework):
    return framework.copy().insert(0, "Xe", [0.5, 0.5, 0.5])


VACUUM = {
    "slab": (boxed(fcc111("Pt", (1, 1, 3)), 8, 2), True),
    "sheet": (boxed(graphene(), 15, 2), True),
    "wire": (boxed(nanotube(3, 3), 10, (0, 1)), True),
    "molecule": (boxed(molecule("H2O"), 9), True),
    "atom": (boxed(molecule("Na"), 12), True),
    "graphite": (boxed(graphene(), 3.35, 2), False),
    "caesium": (AseAtomsAdaptor.get_structure(bulk("Cs")), False),
    "framework": (open_framework(7), False),
    "framework with a guest": (with_guest(open_framework(7)), False),
}


@given(st.sampled_from(list(VACUUM)), st.integers(0, 1000))
def test_vacuum_is_what_lacks_a_third_dimension(name, seed):
    structure, expected = VACUUM[name]
    assert (
        encode_crystals(read_crystals([structure, disguised(structure, seed)]), "sites").vacuum.tolist()
        == [expected] * 2
    )
