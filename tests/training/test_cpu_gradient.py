"""The gradient by hand is held to JAX's, on the same network and loss."""

import jax
import numpy as np
import pytest

from featurize import read_crystals
from featurize.graphs.encoding import encode_crystals
from train.data.sampling import Targets
from train.fitting.cpu.gradient import CpuGradient
from train.fitting.cpu.products import has_instructions
from train.fitting.losses import row_losses
from train.networks.architectures import SiteIRNetArchitecture
from train.networks.batching import Shape
from train.networks.functional import Network

pytestmark = pytest.mark.skipif(not has_instructions(), reason="needs a processor with AVX-512 BF16")


@pytest.mark.parametrize("reads", ["sites", "sites-2"])
def test_it_equals_autodiff_to_bfloat16s_rounding(candidates, reads):
    architecture = SiteIRNetArchitecture((64, 64), reads, message_width=32)
    network = Network(architecture, n_scales=2, precision="bfloat16")
    rng = np.random.default_rng(0)
    weights = {name: np.float32(rng.normal(size=shape) / np.sqrt(shape[0])) for name, shape in network.shapes.items()}
    graphs = encode_crystals(read_crystals(candidates), reads).inputs
    n_rows = len(candidates)
    room = Shape(n_rows + 3, len(graphs.nodes) + 5, len(graphs.edges) + 7)
    batch = jax.tree.map(lambda array: array[0], architecture.batching.pack(graphs, [slice(0, n_rows)], room))
    targets = Targets(
        e_form=np.float32(rng.choice([-5, 5], room.rows, p=[0.2, 0.8])),
        log_volume=np.float32(rng.choice([0, 8], room.rows, p=[0.8, 0.2])),
        is_lower_bound=rng.random(room.rows) < 0.3,
        scale=np.int32(rng.integers(2, size=room.rows)),
        weight=np.float32(batch.rows >= 0),
    )

    def objective(weights):
        output, _ = Network(architecture, n_scales=2)(weights, batch.inputs)
        loss, error = row_losses(output, targets)
        return loss @ targets.weight / n_rows, error @ targets.weight / n_rows

    expected, expected_error = jax.jit(jax.grad(objective, has_aux=True))(weights)
    for workers in (1, 3):
        found, error = CpuGradient(network, workers)(weights, batch.inputs, targets)
        assert error == pytest.approx(float(expected_error), abs=2e-3)
        for name in network.trainable:
            assert np.linalg.norm(found[name] - expected[name]) < 0.03 * np.linalg.norm(expected[name]), name


def test_other_networks_are_left_to_jax():
    assert CpuGradient.suits(Network(SiteIRNetArchitecture(), precision="bfloat16"))
    assert not CpuGradient.suits(Network(SiteIRNetArchitecture(), precision="float32"))
    assert not CpuGradient.suits(Network(SiteIRNetArchitecture((48, 48)), precision="bfloat16"))
