"""Scratch memory comes from PyTorch's allocator, and is bounded."""

import ctypes
import os
import threading

import pytest
import torch
from conftest import needs_gpu

import sylvite.torch as st


def ones(*shape):
    return torch.ones(shape, dtype=torch.bfloat16, device="cuda")


def graph_memory():
    reserved, which = ctypes.c_uint64(), 2
    assert ctypes.CDLL("libcuda.so.1").cuDeviceGetGraphMemAttribute(0, which, ctypes.byref(reserved)) == 0
    return reserved.value


@needs_gpu
@pytest.mark.parametrize(("rows", "side", "least_scratch"), [(40_000_000, 3, 0), (200_000, 1001, 2**20)])
def test_scratch_is_bounded_and_is_pytorchs_own(rows, side, least_scratch):
    a, b = torch.randint(-2, 3, (rows, side), device="cuda").bfloat16(), ones(side, side).triu()
    torch.cuda.reset_peak_memory_stats()
    out = st.matmul(a, b)
    assert least_scratch <= torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 70 * 2**20
    assert torch.equal(out, a.float().cumsum(1).bfloat16())


@needs_gpu
def test_a_captured_call_holds_no_memory_of_the_drivers():
    a, graph, before = ones(2048, 1001), torch.cuda.CUDAGraph(), graph_memory()
    with torch.cuda.graph(graph):
        out = st.matmul(a, a.T)
    a.mul_(2)
    graph.replay()
    assert (out == torch.tensor(4004.0).bfloat16().item()).all()
    assert graph_memory() == before


@needs_gpu
def test_a_call_may_need_scratch_while_another_thread_captures():
    a, stream, results = ones(8, 4_000_001)[:, :3_000_001], torch.cuda.Stream(), []
    torch.cuda.synchronize()

    def multiply():
        with torch.cuda.stream(stream):
            results.append(st.matmul(a, a.T))

    with torch.cuda.stream(stream):
        keeps_room_for_the_output = ones(1)
    graph, worker = torch.cuda.CUDAGraph(), threading.Thread(target=multiply)
    with torch.cuda.graph(graph):
        doubled = keeps_room_for_the_output * 2
        worker.start()
        worker.join()
    graph.replay()
    torch.cuda.synchronize()
    assert doubled.item() == 2
    assert (results[0] == torch.tensor(3_000_001.0).bfloat16().item()).all()


@needs_gpu
def test_a_lack_of_room_for_scratch_is_pytorchs_own_error():
    # Its copy is larger than any block that an earlier test may have left.
    a = ones(2**30 + 1).as_strided((2, 2**30 - 1), (1, 1))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2**26) / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate"):
            st.matmul(a, a.T)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (st.matmul(a[:, :101], a[:, :101].T) == 101).all()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own():
    x = torch.ones(64, 64)
    st.sum(x, 1)
    child = os.fork()
    if child == 0:
        threading.Timer(20, os._exit, [2]).start()
        os._exit(0 if all(st.sum(x, 1).tolist() == [64] * 64 for _ in range(200)) else 1)
    assert os.waitpid(child, 0)[1] == 0
