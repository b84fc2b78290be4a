"""cuBLASLt's product of 8-bit integers, by each algorithm that its heuristic offers. PyTorch tries only the first."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_int32, c_int64, c_size_t, c_void_p
from functools import cache, partial

import torch
from torch import Tensor

# From cublasLt.h and library_types.h.
INT8, INT32, COMPUTE_INT32, TRANSPOSE_A, TRANSPOSED, MOST_WORKSPACE = 3, 10, 72, 3, 1, 1
Heuristic = ctypes.c_uint64 * 12  # It starts with its algorithm.
WORKSPACE_BYTES = 2**25


def call(name: str, *arguments: object) -> None:
    if status := ctypes.CDLL("libcublasLt.so.13")[f"cublasLt{name}"](*arguments):
        raise RuntimeError(f"cublasLt{name} gave the status {status}")


def create(name: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(f"{name}Create", byref(handle), *arguments)
    return handle


@cache
def handle_and_workspace() -> tuple[c_void_p, Tensor]:
    return create(""), torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")


def int8_products(m: int, n: int, k: int) -> list[Callable[..., object]]:
    """Each takes contiguous `a`, `b` and `out`. cuBLASLt is column-major, so its A is our b."""
    handle, workspace = handle_and_workspace()
    operation, preference = create("MatmulDesc", COMPUTE_INT32, INT32), create("MatmulPreference")
    call("MatmulDescSetAttribute", operation, TRANSPOSE_A, byref(c_int32(TRANSPOSED)), c_size_t(4))
    call("MatmulPreferenceSetAttribute", preference, MOST_WORKSPACE, byref(c_size_t(WORKSPACE_BYTES)), c_size_t(8))
    of_b, of_a, of_out = (
        create("MatrixLayout", element, c_int64(length), c_int64(lines), c_int64(length))
        for element, length, lines in ((INT8, k, n), (INT8, k, m), (INT32, n, m))
    )
    found, count = (Heuristic * 8)(), c_int32()
    layouts = of_b, of_a, of_out, of_out
    call("MatmulAlgoGetHeuristic", handle, operation, *layouts, preference, len(found), found, byref(count))

    def run(algorithm: object, a: Tensor, b: Tensor, out: Tensor) -> None:
        at_a, at_b, at_out, scratch = (c_void_p(each.data_ptr()) for each in (a, b, out, workspace))
        terms = byref(c_int32(1)), at_b, of_b, at_a, of_a, byref(c_int32(0)), at_out, of_out, at_out, of_out
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        call("Matmul", handle, operation, *terms, algorithm, scratch, c_size_t(WORKSPACE_BYTES), stream)

    return [partial(run, algorithm) for algorithm in found[: count.value]]
