"""Inductor's Halide back end for CUDA, mended where PyTorch 2.11's can't call its own kernels."""

import functools
from collections.abc import Sequence
from typing import Any

import sympy
from torch._inductor import config
from torch._inductor.codegen import common
from torch._inductor.codegen.halide import HalideKernel, HalideScheduling
from torch._inductor.codegen.simd import SIMDKernel
from torch._inductor.codegen.triton_utils import should_unwrap_unspec_arg
from torch._inductor.virtualized import V
from torch.utils._sympy.functions import ModularIndexing

_HELPERS = "from torch._inductor.runtime import halide_helpers\n"
_WHOLE_VECTORS = 8  # Rows of a multiple of this many elements have no ragged ends.
_MOST_FLATTENED_COLUMNS = 256


class _Kernel(HalideKernel):
    def finalize_indexing(self, indices: Sequence[sympy.Expr]) -> None:
        """Short rows of an odd length are mostly ends, so where they are adjacent they are walked as one."""
        if not self._is_better_flat(indices):
            super().finalize_indexing(indices)
            return
        tree = self.range_trees[0]
        super().finalize_indexing([tree.lookup(sympy.S.One, tree.numel).symbol()])
        (flat,) = self.halide_vars
        for symbol, node in self.range_tree_nodes.items():
            self.index_replacements.setdefault(symbol, ModularIndexing(flat, node.divisor, node.length))

    def _is_better_flat(self, indices: Sequence[sympy.Expr]) -> bool:
        tree, *other_trees = self.active_range_trees()
        if other_trees or not tree.numel.is_Integer or self.features.contains_op("masked"):
            return False
        # Each tensor is then dense, or a broadcast along one run of dimensions.
        symbols = {SIMDKernel.prepare_indexing(self, index) for index in indices if not index.is_Integer}
        if not symbols or not symbols <= self.range_tree_nodes.keys():
            return False
        nodes = [self.range_tree_nodes[symbol] for symbol in symbols]
        columns = min(node.length if node.divisor == 1 else node.divisor for node in nodes)
        return bool(columns <= _MOST_FLATTENED_COLUMNS and columns % _WHOLE_VECTORS != 0)

    def codegen_kernel(self, name: str | None = None) -> str:
        """Each kernel is built by a process of its own, which would take longer to import PyTorch than to compile."""
        self._declare_outputs()
        source: str = super().codegen_kernel(name)  # type: ignore[no-untyped-call]
        return source if "halide_helpers." in source else source.replace(_HELPERS, "")

    def _declare_outputs(self) -> None:
        """Inductor declares only its inputs' static sizes and strides, and a kernel is leaner if it knows them all."""
        for _, parameter in self.halide_argdefs():  # type: ignore[no-untyped-call]
            dimensions = self.buffer_dimensions[parameter.name] if "out" in parameter.name else []
            for index, dimension in enumerate(dimensions):
                for field, value in (("extent", dimension.size), ("stride", dimension.stride)):
                    if sympy.sympify(value).is_Integer:
                        self.body.writeline(f"{parameter.name}.output_buffer().dim({index}).set_{field}({value})")

    def call_kernel(self, name: str, node: Any = None, deallocate_ws: bool = True) -> None:
        """Inductor's own line would call it as one of its CUTLASS kernels, with two streams."""
        wrapper, device = V.graph.wrapper_code, V.graph.get_current_device_or_throw()
        arguments = [
            # A float that varies comes as a tensor on the CPU, where the kernel can't read it.
            f"torch.full((), {given}.item(), dtype={given}.dtype, device='{device}')"
            if isinstance(given, str) and should_unwrap_unspec_arg(given)
            else str(given)
            for given, parameter in self.halide_argdefs()  # type: ignore[no-untyped-call]
            if parameter.alias_of is None
        ]
        stream = wrapper.write_get_raw_stream(device.index, V.graph.name)
        wrapper.writeline(f"{name}({', '.join([*arguments, stream])})")  # type: ignore[no-untyped-call]


class _Scheduling(HalideScheduling):
    kernel_type = _Kernel


@functools.cache
def register() -> None:
    """As a back end from outside PyTorch does. What `cuda_backend` names otherwise stays Inductor's own."""
    common.init_backend_registration()
    own = common.device_codegens["cuda"]

    def scheduling(scheduler: Any) -> Any:
        is_ours = config.cuda_backend == "halide" and config.halide.scheduler_cuda.startswith("sylvite_")
        return (_Scheduling if is_ours else own.scheduling)(scheduler)

    common.register_backend_for_device(
        "cuda",
        scheduling,
        own.wrapper_codegen,
        own.cpp_wrapper_codegen,
        own.fx_wrapper_codegen,
        common.get_custom_backend_pass_for_device("cuda"),
        common.get_custom_backend_config_for_device("cuda"),
    )
