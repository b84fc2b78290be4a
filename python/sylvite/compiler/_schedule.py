"""The directives of <sylvite/schedule.h>, under the same names. docs/scheduling.md says what each does."""

import enum
from contextvars import ContextVar
from typing import Any, TypeVar

from sylvite.compiler._arguments import as_expr, as_func, as_funcs, as_integer
from sylvite.compiler._bridge import BuildError, Session

_Self = TypeVar("_Self", bound="_Variant")
schedules_of_build: ContextVar[list["Schedule"] | None] = ContextVar("schedules_of_build", default=None)


class Sm(enum.IntEnum):
    """A family of GPUs. One with no schedule of its own runs Ampere's."""

    Ampere = 0
    Ada = 1
    Hopper = 2
    Blackwell = 3
    BlackwellRtx = 4


class _Handle:
    def __init__(self, session: Session, address: int) -> None:
        self._session, self._address = session, address

    def _call(self, method: str, *arguments: Any) -> int:
        return self._session.call(f"{type(self).__name__}.{method}", self._address, *arguments)


class _Variant(_Handle):
    def _set(self: _Self, method: str, **numbers: int) -> _Self:
        self._call(method, *(as_integer(name, number) for name, number in numbers.items()))
        return self

    def when(self: _Self, condition: Any) -> _Self:
        self._call("when", as_expr("condition", condition))
        return self

    def if_legal(self: _Self) -> _Self:
        return self._set("if_legal")


class TensorCores(_Variant):
    """One variant of a contraction."""

    def tile(self, m: int, n: int, k: int) -> "TensorCores":
        return self._set("tile", m=m, n=n, k=k)

    def narrow_to(self, n: int, step: int = 16) -> "TensorCores":
        return self._set("narrow_to", n=n, step=step)

    def stages(self, count: int) -> "TensorCores":
        return self._set("stages", count=count)

    def warps(self, along_m: int, along_n: int) -> "TensorCores":
        return self._set("warps", along_m=along_m, along_n=along_n)

    def cluster(self, along_m: int, along_n: int) -> "TensorCores":
        return self._set("cluster", along_m=along_m, along_n=along_n)

    def cluster_up_to(self, along_m: int, along_n: int) -> "TensorCores":
        return self._set("cluster_up_to", along_m=along_m, along_n=along_n)

    def ping_pong(self) -> "TensorCores":
        return self._set("ping_pong")

    def swap_operands(self) -> "TensorCores":
        return self._set("swap_operands")

    def split_k(self, at_most: int) -> "TensorCores":
        return self._set("split_k", at_most=at_most)

    def fast_accumulation(self) -> "TensorCores":
        return self._set("fast_accumulation")

    def full_rate_fp8(self) -> "TensorCores":
        return self._set("full_rate_fp8")

    def direct(self) -> "TensorCores":
        return self._set("direct")

    def streamed(self, warps_along_k: int = 1) -> "TensorCores":
        return self._set("streamed", warps_along_k=warps_along_k)

    def repack(self) -> "TensorCores":
        return self._set("repack")

    def tf32(self) -> "TensorCores":
        return self._set("tf32")


class RowKernel(_Variant):
    """One variant of a row kernel."""

    def vectors(self, count: int) -> "RowKernel":
        return self._set("vectors", count=count)

    def per_warp(self) -> "RowKernel":
        return self._set("per_warp")

    def per_block(self) -> "RowKernel":
        return self._set("per_block")

    def per_cluster(self, at_most: int) -> "RowKernel":
        return self._set("per_cluster", at_most=at_most)

    def staged(self) -> "RowKernel":
        return self._set("staged")

    def split(self, at_most: int) -> "RowKernel":
        return self._set("split", at_most=at_most)

    def across_rows(self, at_most: int) -> "RowKernel":
        return self._set("across_rows", at_most=at_most)

    def in_strips(self, at_most: int) -> "RowKernel":
        return self._set("in_strips", at_most=at_most)

    def transposed(self, at_most: int) -> "RowKernel":
        return self._set("transposed", at_most=at_most)

    def aligned(self) -> "RowKernel":
        return self._set("aligned")

    def peeled(self) -> "RowKernel":
        return self._set("peeled")


class ChainKernel(_Variant):
    """One variant of a chain."""

    def tile(self, rows: int, keys: int = 0) -> "ChainKernel":
        return self._set("tile", rows=rows, keys=keys)

    def sizes(self, key_size: int, value_size: int) -> "ChainKernel":
        return self._set("sizes", key_size=key_size, value_size=value_size)

    def any_size(self) -> "ChainKernel":
        return self._set("any_size")

    def gather(self) -> "ChainKernel":
        return self._set("gather")

    def paired(self) -> "ChainKernel":
        return self._set("paired")

    def streamed(self) -> "ChainKernel":
        return self._set("streamed")


class FamilySchedule(_Handle):
    def tensor_cores(self, sum: Any) -> TensorCores:
        return TensorCores(self._session, self._call("tensor_cores", as_func("sum", sum)))

    def row_kernel(self, outputs: Any) -> RowKernel:
        return RowKernel(self._session, self._call("row_kernel", as_funcs("outputs", outputs)))

    def chain(self, outputs: Any) -> ChainKernel:
        return ChainKernel(self._session, self._call("chain", as_funcs("outputs", outputs)))


class Schedule(_Handle):
    """Make one in `generate`. What it is told goes to the pipeline that is being built."""

    def __init__(self) -> None:
        if (schedules := schedules_of_build.get()) is None:
            raise BuildError(
                "a Schedule is made outside sylvite.compiler.build(), but Halide alone can't compile one; make it in "
                "generate(), and to try the algorithm by Halide's JIT, leave it out"
            )
        session = Session()
        self._stand_in = session.call("stand_in_pipeline")
        super().__init__(session, session.call("Schedule", self._stand_in))
        schedules.append(self)

    def on(self, family: Sm) -> FamilySchedule:
        if not isinstance(family, Sm):
            raise TypeError(f"family is {family!r}, but must be one of Sm's, such as Sm.Hopper")
        return FamilySchedule(self._session, self._call("on", family))
