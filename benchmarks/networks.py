"""The networks on whatever JAX finds, beside a plain matrix product of the same type there."""

from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import polars as pl

from benchmarks.timing import Rate, timed
from featurize.graphs.encoding import encode
from featurize.io.layouts import Layout
from featurize.io.source import Source
from featurize.runtime.resources import usable_cores
from featurize.runtime.workers import parallel_map
from train import Predictor, load_model
from train.data.dataset import Cleaning, build_dataset
from train.data.splits import split_rows
from train.fitting.training_run import TrainingRun
from train.storage.folder import shipped_models

SECTION = "networks"


def matrix_flops(precision: str) -> float:
    """Floating-point operations a second in a square product, on all local devices."""
    size, devices = 1024 if jax.default_backend() == "cpu" else 8192, jax.local_device_count()
    exact = "highest" if precision == "float32" else None
    product = jax.pmap(lambda a: jnp.dot(a, a, precision=exact, preferred_element_type="f4"))
    square = jax.pmap(lambda key: jax.random.normal(key, (size, size), precision))(
        jax.random.split(jax.random.key(0), devices)
    )
    return (
        40
        * devices
        * 2
        * size**3
        / timed(lambda: all(product(square).block_until_ready() is not None for _ in range(40)))
    )


def irnet_flops() -> int:
    """Of one row's forward pass: two for each entry of each matrix."""
    return 2 * sum(array.size for array in load_model("irnet-mp").weights.values() if array.ndim == 2)


def network_rates(sample: pl.DataFrame) -> Iterator[Rate]:
    """Featurized parts to predictions, on as many threads as a run uses."""
    chunks = list(Source(sample).chunks())
    for precision in ("float32", "bfloat16"):
        peer = "matrix product", matrix_flops(precision) / irnet_flops()
        for name in sorted(shipped_models(), key=lambda name: name != "irnet-mp"):
            predictor = Predictor(name, precision, one_core=True)
            parts = [(chunk, encode(chunk, predictor.model.architecture.reads)) for chunk in chunks]
            seconds = timed(lambda p=predictor, parts=parts: list(parallel_map(lambda part: p.predict(*part), parts)))
            yield Rate(SECTION, f"`{name}`, {precision}", len(sample), seconds, *peer)
            if name == "irnet-mp":
                peer = "IRNet-17", len(sample) / seconds


def training_rates(sample: pl.DataFrame, scratch: Path) -> Iterator[Rate]:
    """A whole epoch with its batching and validation. The way back costs twice the way there."""
    source = Source(sample.with_columns(e_form=-1.0), Layout(keep=("e_form",)))
    for name in ("irnet-mp", "site-irnet-mp"):
        model = load_model(name)
        data = build_dataset([(name, source.chunks())], model.architecture, scratch / name, Cleaning(), usable_cores())
        recipe = model.architecture.pretraining().changed(epochs=1)
        run = TrainingRun(recipe, data, split_rows(data, "random", 0, 0.05, 0.0))
        seconds = timed(lambda run=run, model=model: run.fit(model.weights), 1)
        peer = ("matrix product", matrix_flops("float32") / (3 * irnet_flops())) if name == "irnet-mp" else ()
        yield Rate(SECTION, f"a training epoch of {model.architecture.kind}", len(run.split.train), seconds, *peer)
