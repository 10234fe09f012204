"""A force field ready to run: cells in, their energies and gradients out."""

import threading
from collections.abc import Iterator
from typing import Literal, Protocol

from featurize.crystals.arrays import Bools, Ints, any_in_row
from featurize.crystals.batch import Crystals
from featurize.runtime.simd import aligned_zeros
from screen.relaxation.potential.cells import Cells
from screen.relaxation.potential.graph import Graph, Splines, empty_graph, fill_graph, read_graph
from screen.relaxation.potential.nequix import Nequix
from screen.relaxation.potential.radial import radial_basis

Backend = Literal["numba", "jax"]


class _Network(Protocol):
    graph_pairs: int

    def __call__(self, graph: Graph, cells: Cells, n_crystals: int) -> None: ...


class ForceField:
    """A Nequix network on one back end. Threads may share it."""

    def __init__(self, nequix: Nequix, backend: Backend = "numba"):
        self.nequix = nequix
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

    def evaluate(self, cells: Cells, queue: Ints) -> Iterator[tuple[Graph, Ints]]:
        """Set the `energy` and `gradient` of these crystals, a graph at a time. Yields each graph and its crystals."""
        n_functions = self._splines.coefficients.shape[2]
        if not hasattr(self._local, "graph"):
            self._local.graph = empty_graph(self._network.graph_pairs, n_functions)
        while len(queue):
            graph = self._local.graph
            count = fill_graph(graph, cells, queue, self._splines)
            if not count:
                self._local.graph = empty_graph(2 * len(graph.ends), n_functions)
                continue
            self._network(graph, cells, count)
            read_graph(graph, cells, queue[:count], self._splines, self.nequix.element_energies)
            yield graph, queue[:count]
            queue = queue[count:]
