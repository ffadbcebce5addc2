"""The `complex` group: products beside cuBLAS, and a gate on a quantum state beside a copy of that state."""

from functools import partial

import torch
from torch import Tensor

from bench.timing import Inputs
from bench.tolerance import TOLERANCES
from bench.workloads import Workload, matmul_text

DTYPES = {"c64": torch.complex64, "c128": torch.complex128}
PARTS = {"c64": "f32", "c128": "f64"}
GATE = """kernel gate(state: c64[A, 2, B, 2, C], u: c64[2, 2, 2, 2]) -> (next: c64[A, 2, B, 2, C]) {
  next[a, p, b, q, c] = sum(u[p, q, r, s] * state[a, r, b, s, c] for r, s)
}"""


def product(type_name: str, n: int = 4096) -> Workload:
    def make(device: str, small: bool) -> Inputs:
        return tuple(torch.randn(2, *[9 if small else n] * 2, dtype=DTYPES[type_name], device=device))

    text, tolerance = matmul_text(type_name, type_name), TOLERANCES[PARTS[type_name]]
    return Workload(
        "complex",
        f"{n}x{n}x{n} {type_name}",
        text,
        (),
        torch.matmul,
        8 * n**3,
        tolerance,
        make_inputs=make,
        target=0.95,
    )


def gate(high: int, low: int, qubits: int = 28) -> Workload:
    """Qubit 0 is the one that changes fastest."""
    extents = [2 ** (qubits - 1 - high), 2 ** (high - 1 - low), 2**low]

    def make(device: str, small: bool) -> Inputs:
        a, b, c = (min(n, 4) if small else n for n in extents)
        random = partial(torch.randn, dtype=torch.complex64, device=device)
        return random(a, 2, b, 2, c), random(2, 2, 2, 2)

    def eager(state: Tensor, u: Tensor) -> Tensor:
        return torch.einsum("pqrs,arbsc->apbqc", u, state)

    name = f"gate on {high} and {low} of {qubits} qubits"
    return Workload("complex", name, GATE, (), eager, tolerance=TOLERANCES["f32"], make_inputs=make, times_copy=True)


def suite() -> list[Workload]:
    return [product("c64"), product("c128"), gate(1, 0), gate(20, 7)]
