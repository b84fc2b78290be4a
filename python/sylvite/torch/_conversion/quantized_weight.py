"""A quantized layer's `weight`: a tensor that dequantizes when it is read, and passes writes on to the layer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from sylvite.torch._checks import is_sharded
from sylvite.torch._conversion.quantized_state import by_rows, whole_weight
from sylvite.torch._conversion.schemes import Stored, encode

if TYPE_CHECKING:
    from sylvite.torch._conversion.quantized_layer import QuantizedLayer

# The most that e4m3 rounds a value by. A write that loses more of its change, as a merged adapter would, ends
# quantization.
_MOST_LOSS = 1 / 16


def weight_of(layer: QuantizedLayer) -> Tensor:
    if torch.compiler.is_compiling():
        return layer.dequantized()  # A copy, which is why convert leaves a layer whose model writes its weight.
    shape = layer.weight_shapes["weight"][:: -1 if layer.is_transposed else 1]
    weight = QuantizedWeight(StoredWeight(layer), torch.empty(shape, dtype=layer.weight_dtype, device="meta"))
    weight.is_view = False
    return weight


class _Writes(NamedTuple):
    """A run of writes, such as an initializer makes, is rounded and judged as one."""

    before: Tensor
    wanted: Tensor
    rounded: Tensor

    def are_lost(self) -> bool:
        before, wanted, rounded = (x.float() for x in self)
        noise = torch.finfo(self.wanted.dtype).eps / 8 + torch.finfo(torch.float32).eps
        # False if the old values are NaN, as they may be after to_empty().
        return bool(rounded.dist(wanted) > _MOST_LOSS * before.dist(wanted) + noise * wanted.square().sum().sqrt())


class StoredWeight:
    """What a weight and its views share, as ordinary tensors share a storage."""

    def __init__(self, layer: QuantizedLayer) -> None:
        self.layer = layer
        self.parts, self.columns = layer.stored(), layer.weight_shapes["weight"][1]
        self.dtype, self.scheme = layer.weight_dtype, layer.scheme
        self.unquantized: Tensor | None = None  # The layer's weight, once a write has ended quantization.
        self._writes: _Writes | None = None

    def read(self) -> Tensor:
        return self._decode(self.parts) if self.unquantized is None else self.unquantized

    def read_to_write(self) -> Tensor:
        now = self.read()
        if self._writes is None or now.is_meta or not torch.equal(now, self._writes.rounded):
            self._writes = None
            return now
        return self._writes.wanted.clone()

    def write(self, wanted: Tensor) -> None:
        if self.unquantized is not None:
            self.unquantized.copy_(wanted)
            return
        if getattr(self.layer, "codes", None) is not self.parts[0]:
            name = self.layer.qualified_name
            raise RuntimeError(f"{name} has been moved or changed since this weight was taken; use {name}.weight again")
        if is_sharded(self.parts[0]):
            self.layer.refuse("can't be written once it is sharded")
        scales = self.parts[1]
        parts = encode(
            self.scheme, by_rows(self.layer, wanted.to(scales.dtype) if scales.is_floating_point() else wanted)
        )
        before = self.read() if self._writes is None else self._writes.before
        writes = _Writes(before, wanted, self._decode(parts))
        self._writes = None
        if wanted.is_meta or not writes.are_lost():
            self._writes = writes
            for part, new in zip(self.parts, parts, strict=True):
                part.copy_(new)
        else:
            self.unquantize(wanted, "rounding would lose much of what was written to its weight")

    def unquantize(self, weight: Tensor, cause: str) -> None:
        with torch.inference_mode(False):
            self.unquantized = weight.detach().clone(memory_format=torch.contiguous_format)
            self.layer.unquantize(nn.Parameter(self.unquantized, requires_grad=False), cause)

    def _decode(self, parts: Stored) -> Tensor:
        return whole_weight(self.layer, self.scheme, parts, self.columns, self.dtype)


class QuantizedWeight(Tensor):
    """It has no memory, so asking for its type or shape costs no work. Its strides say which view it is."""

    stored: StoredWeight
    is_view = True  # As opposed to the layer's weight itself.
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, stored: StoredWeight, layout: Tensor) -> QuantizedWeight:
        # PyTorch refuses a view that is an inference tensor when its base is not.
        with torch.inference_mode(False):
            weight = Tensor._make_wrapper_subclass(
                cls,
                layout.shape,
                layout.stride(),
                layout.storage_offset(),
                dtype=layout.dtype,
                device=stored.parts[0].device,
            )
        torch._C._set_throw_on_mutable_data_ptr(weight)  # An extension's kernel would be given a null pointer.
        weight.stored = stored
        return weight

    def dense(self) -> Tensor:
        return self._view_of(self.stored.read())

    def _view_of(self, whole: Tensor) -> Tensor:
        return whole.view(-1).view(self.dtype).as_strided(self.shape, self.stride(), self.storage_offset())

    @classmethod
    def __torch_dispatch__(cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs = kwargs or {}
        written = _written_weights(operator, args, kwargs)
        wholes = {weight.stored: weight.stored.read_to_write() for weight in written}

        def unwrap(weight: QuantizedWeight) -> Tensor:
            if weight.stored not in wholes:
                wholes[weight.stored] = weight.stored.read()
            return weight._view_of(wholes[weight.stored])

        if written and (torch.Tag.inplace_view in operator.tags or operator.overloadpacket is torch.ops.aten.set_):
            written[0]._refuse(f"take {operator}")
        plain_args, plain_kwargs = tree_map_only(cls, unwrap, (args, kwargs))
        out = operator(*plain_args, **plain_kwargs)
        for stored in {weight.stored for weight in written}:
            stored.write(wholes[stored])

        def rewrap(x: Tensor) -> Tensor:
            owners = (stored for stored, whole in wholes.items() if x.untyped_storage() is whole.untyped_storage())
            owner = next(owners, None)
            return x if owner is None else cls(owner, x)

        return written[0] if written and isinstance(out, Tensor) else tree_map_only(Tensor, rewrap, out)

    @property
    def data(self) -> Tensor:
        return self.detach()

    @data.setter
    def data(self, value: Tensor) -> None:
        if isinstance(value, QuantizedWeight) and value.stored is self.stored and value.stride() == self.stride():
            return  # The second half of `weight.data += x`.
        if self.is_view:
            self._refuse("give a view of it other data")
        value = value.dense() if isinstance(value, QuantizedWeight) else value.detach()
        stored, layer = self.stored, self.stored.layer
        if stored.unquantized is not None:
            layer.weight.data = value
        elif (value.shape, value.dtype, value.device) != (self.shape, self.dtype, self.device):
            stored.unquantize(value, "its weight was given data of another shape, type or device")
        else:
            # What was taken from the weight before keeps its values, as with any tensor.
            layer.store(tuple(part.clone() for part in layer.stored()))
            self.stored = StoredWeight(layer)
            self.stored.write(value.clone(memory_format=torch.contiguous_format))

    def requires_grad_(self, mode: bool = True) -> Tensor:
        self.requires_grad = mode
        return self

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "requires_grad" and value and not self.is_view:
            self._refuse("be trained")
        if name == "_is_param":
            # nn.Parameter(weight) only marks a subclass, but a Parameter needs memory of its own.
            torch.utils.swap_tensors(self, nn.Parameter(self.dense(), self.requires_grad))  # type: ignore[no-untyped-call]
        else:
            super().__setattr__(name, value)

    def _refuse(self, what: str) -> None:
        name, title = self.stored.layer.qualified_name, self.stored.scheme.title
        raise RuntimeError(f"{name}.weight is in {title}, so it can't {what}; add {name!r} to convert's skip")

    # These would read its memory.
    def data_ptr(self) -> int:
        return self._snapshot().data_ptr()

    def untyped_storage(self) -> torch.UntypedStorage:
        return self._snapshot().untyped_storage()

    def _snapshot(self) -> Tensor:
        """It stays at one address for as long as this tensor lives."""
        whole = self.stored.read()
        return self._view_of(vars(self).setdefault("_memory", whole).copy_(whole))

    def tolist(self) -> Any:
        return self.dense().tolist()

    def numpy(self, *, force: bool = False) -> Any:
        return self.dense().numpy(force=force)

    def __dlpack__(self, **options: Any) -> Any:
        return self.dense().__dlpack__(**options)

    def __format__(self, spec: str) -> str:
        return format(self.dense(), spec)

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return repr(self.dense())

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.dense().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.dense().__reduce_ex__(protocol)  # type: ignore[no-untyped-call]


def _written_weights(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[QuantizedWeight]:
    parameters = operator._schema.arguments
    given = {parameter.name: value for parameter, value in zip(parameters, args, strict=False)} | kwargs
    written = [given.get(parameter.name) for parameter in parameters if parameter.is_write]
    return [value for value in tree_leaves(written) if isinstance(value, QuantizedWeight)]
