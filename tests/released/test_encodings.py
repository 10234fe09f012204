"""A released encoding never changes. `encodings/NAME.npz` holds its arrays for the probe crystals."""

from pathlib import Path

import numpy as np
import pytest

import screen
import train
from featurize import InputError
from featurize.graphs import site_graph
from featurize.graphs.encoding import ENCODINGS, encode_crystals
from featurize.graphs.probes import PROBE_NAMES, probe_crystals
from train.storage.folder import shipped_models

RELEASED = Path(__file__).parent / "encodings"


def test_every_encoding_is_released_and_none_is_withdrawn():
    assert {path.stem for path in RELEASED.glob("*.npz")} == set(ENCODINGS)


@pytest.mark.parametrize("name", ENCODINGS)
def test_an_encoding_gives_the_released_numbers(name):
    inputs = encode_crystals(probe_crystals(), name).inputs
    with np.load(RELEASED / f"{name}.npz") as released:
        for found, expected in zip(inputs if isinstance(inputs, tuple) else [inputs], released.values(), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", shipped_models())
def test_a_shipped_model_gives_its_probes_energies(name):
    predictor = train.Predictor(name, one_core=True)
    assert tuple(predictor.model.probes) == PROBE_NAMES
    assert predictor.probe() == pytest.approx(predictor.model.probes, abs=1e-4)


def test_a_model_refuses_to_run_on_an_altered_encoding(candidates, monkeypatch):
    monkeypatch.setattr(site_graph, "_LOG_BOND", site_graph._LOG_BOND + 0.05)
    with pytest.raises(InputError, match="for the probe crystal"):
        screen.run(candidates)
