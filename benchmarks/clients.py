"""What a one-thread XLA client for each worker saves, against workers that share JAX's own.

python -m benchmarks.clients STRUCTURES
"""

import sys
import time

import numpy as np

from featurize.graphs.encoding import encode
from featurize.io.source import Source
from featurize.runtime.workers import parallel_map
from train import Predictor

ROUNDS = 5


def main(structures: str) -> None:
    chunks = list(Source(structures).chunks())
    for name in ("site-irnet-mp", "irnet-mp"):
        predictors = {"own clients": Predictor(name, one_core=True), "shared": Predictor(name)}
        parts = [(chunk, encode(chunk, predictors["shared"].model.architecture.reads)) for chunk in chunks]
        seconds = {label: [] for label in predictors}
        for _ in range(1 + ROUNDS):
            for label, predictor in predictors.items():
                wall, cpu = time.perf_counter(), time.process_time()
                list(parallel_map(lambda part, predictor=predictor: predictor.predict(*part), parts))
                seconds[label].append((time.perf_counter() - wall, time.process_time() - cpu))
        for label, rounds in seconds.items():
            wall, cpu = np.median(rounds[1:], axis=0)  # The first round compiles.
            print(f"{name}, {label}: {wall:.2f} s, {cpu:.2f} s of CPU")


if __name__ == "__main__":
    main(*sys.argv[1:])
