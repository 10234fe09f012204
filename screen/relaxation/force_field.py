"""A force field ready to run: cells in, their energies and gradients out."""

import threading
from collections.abc import Iterator
from typing import Literal, Protocol

import numpy as np

from featurize.crystals.arrays import Bools, Ints, any_in_row
from featurize.crystals.batch import Crystals
from featurize.runtime.resources import usable_memory
from featurize.runtime.simd import aligned_zeros
from screen.relaxation.potential.cells import Cells
from screen.relaxation.potential.graph import Graph, Splines, empty_graph, fill_graph, read_graph
from screen.relaxation.potential.nequix import Nequix
from screen.relaxation.potential.radial import radial_basis

Backend = Literal["numba", "jax"]
#: Of the memory, what the graphs of all workers may take, and their activations as much again.
_MEMORY_SHARE = 0.3


class _Network(Protocol):
    graph_pairs: int

    def __call__(self, graph: Graph, cells: Cells, n_crystals: int) -> None: ...

    def fits(self, counts: Ints, memory: float) -> Bools: ...


class ForceField:
    """A Nequix network on one back end. Threads may share it."""

    def __init__(self, nequix: Nequix, backend: Backend = "numba", workers: int = 1):
        self.nequix = nequix
        self._memory = _MEMORY_SHARE * usable_memory() / workers
        basis = radial_basis(nequix)
        self._splines = Splines(nequix.cutoff, aligned_zeros(*basis.splines.shape))
        self._splines.coefficients[:] = basis.splines
        self._local = threading.local()
        self._network: _Network
        if backend == "jax":
            from screen.relaxation.backends.accelerator import JaxNetwork

            self._network = JaxNetwork(nequix, basis)
        else:
            from screen.relaxation.backends.cpu import CpuNetwork

            self._network = CpuNetwork(nequix, basis)

    def covers(self, crystals: Crystals) -> Bools:
        """Whether the network knows every element of each crystal."""
        return ~any_in_row(crystals.offsets, self.nequix.index_of[crystals.species] < 0)

    def evaluate(self, cells: Cells, queue: Ints) -> Iterator[tuple[Graph | None, Ints]]:
        """Set the `energy` and `gradient` of these crystals, a graph at a time.

        Yields each graph and its crystals. A crystal that is too large for the memory comes with no graph.
        """
        while len(queue):
            graph, count = self._fill(cells, queue)
            if graph is not None:
                self._network(graph, cells, count)
                read_graph(graph, cells, queue[:count], self._splines, self.nequix.element_energies)
            yield graph, queue[:count]
            queue = queue[count:]

    def _fill(self, cells: Cells, queue: Ints) -> tuple[Graph | None, int]:
        """This thread's graph, grown until it takes the first crystal, and how many it took."""
        n_functions = self._splines.coefficients.shape[2]
        graph = getattr(self._local, "graph", None) or empty_graph(self._network.graph_pairs, n_functions)
        while not (count := fill_graph(graph, cells, queue, self._splines)):
            room = 2 * len(graph.ends)
            if 2 * sum(array.nbytes for array in graph) > self._memory:
                return None, 1
            graph = empty_graph(room, n_functions)
        self._local.graph = graph
        fits = self._network.fits(np.diff(graph.starts[: count + 1], axis=0), self._memory)
        too_large = np.flatnonzero(~fits)
        if len(too_large):
            return (graph, int(too_large[0])) if too_large[0] else (None, 1)
        return graph, count
