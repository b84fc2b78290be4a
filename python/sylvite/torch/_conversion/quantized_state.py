"""What a quantized layer and quantized experts share: buffers that stand for their weights."""

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor, nn

from sylvite.torch._checks import is_sharded
from sylvite.torch._conversion.classes import change_class
from sylvite.torch._conversion.schemes import PLAIN_FLOATS, Fp8, Scheme, Stored, decode, encode, layout
from sylvite.torch._conversion.sharding import gathered, sharded_like

Tensors = dict[str, Tensor]


def keys_of(weight_name: str, scheme: Scheme) -> list[str]:
    """The buffers that hold a weight: `codes` and so on, or `down_proj_codes`."""
    return [part if weight_name == "weight" else f"{weight_name}_{part}" for part in scheme.parts]


def by_rows(module: nn.Module, weight: Tensor) -> Tensor:
    """Exchanges a weight as `module` holds it for one that is [..., out, in], or back."""
    return weight.mT if getattr(module, "is_transposed", False) else weight


def whole_weight(module: nn.Module, scheme: Scheme, stored: Stored, columns: int, dtype: torch.dtype) -> Tensor:
    """Gathered and decoded, as `module` held it before it was quantized."""
    return by_rows(module, decode(scheme, tuple(map(gathered, stored)), columns, dtype)).contiguous()


class QuantizedModule(nn.Module):
    weight_names: ClassVar[tuple[str, ...]]
    qualified_name: str
    scheme: Scheme
    weight_shapes: dict[str, torch.Size]  # Each is [..., out, in].
    weight_dtype: torch.dtype  # It follows the type of the model.
    was_trainable = False
    shows_only_shapes = False  # Set while transformers loads or saves it, since that initialises and inspects weights.

    @classmethod
    def oriented(cls, module: Any, name: str) -> Tensor:
        """A weight of a module that is not yet of this class, as [..., out, in]."""
        weight: Tensor = getattr(module, name)
        return weight.mT if getattr(cls, "is_transposed", False) else by_rows(module, weight)

    @classmethod
    def quantize(cls, module: nn.Module, scheme: Scheme) -> Tensors:
        """The buffers for `adopt`. A sharded weight is quantized whole, so that it does not depend on the sharding."""
        buffers: Tensors = {}
        for name in cls.weight_names:
            weight = cls.oriented(module, name).detach()
            whole = torch.empty(weight.shape, dtype=weight.dtype, device="meta") if weight.is_meta else gathered(weight)
            stored = sharded_like(weight, scheme, encode(scheme, whole))
            buffers |= dict(zip(keys_of(name, scheme), stored, strict=True))
        return buffers

    @classmethod
    def adopt(cls, module: Any, buffers: Tensors, scheme: Scheme) -> None:
        """Makes `module` one of this class. The old weights are dropped first, to make room on their device."""
        first = getattr(module, cls.weight_names[0])
        device, module.weight_dtype, module.was_trainable = first.device, first.dtype, first.requires_grad
        del first
        module.scheme = scheme
        module.weight_shapes = {name: cls.oriented(module, name).shape for name in cls.weight_names}
        for name in cls.weight_names:
            delattr(module, name)
        for key, buffer in buffers.items():
            module.register_buffer(key, buffer.to(device))
        change_class(module, cls)

    def stored(self, name: str = "weight") -> Stored:
        buffers: Any = self._buffers
        return tuple(buffers[key] for key in keys_of(name, self.scheme))

    def store(self, stored: Stored, name: str = "weight") -> None:
        self._buffers.update(zip(keys_of(name, self.scheme), stored, strict=True))

    def decoded(self, stored: Stored, name: str = "weight") -> Tensor:
        return whole_weight(self, self.scheme, stored, self.weight_shapes[name][-1], self.weight_dtype)

    def meta_weight(self, name: str = "weight") -> nn.Parameter:
        return nn.Parameter(
            by_rows(self, torch.empty(self.weight_shapes[name], dtype=self.weight_dtype, device="meta")), False
        )

    def refuse(self, what: str, name: str = "weight") -> NoReturn:
        refuse(self.qualified_name, self.scheme.title, what, name)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """A cast may only move the codes and scales."""
        own = [part for name in self.weight_names for part in self.stored(name)]
        device = own[0].device
        sample = fn(torch.empty(0, dtype=self.weight_dtype, device=device))
        if not sample.is_floating_point():
            self.refuse(f"can't be cast to {sample.dtype}", self.weight_names[0])

        def keeping_bits(x: Tensor) -> Tensor:
            is_cast = (
                any(x is part for part in own) and fn(torch.empty(0, dtype=x.dtype, device=device)).dtype != x.dtype
            )
            return x.to(sample.device) if is_cast else fn(x)

        super()._apply(keeping_bits, recurse)  # type: ignore[no-untyped-call]
        self.weight_dtype = sample.dtype
        return self

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, metadata: Any, *rest: Any) -> None:
        for name in self.weight_names:
            if (weight := state.get(prefix + name)) is not None:
                self._quantize_in_state(state, prefix, name)
                if metadata.get("assign_to_params_buffers"):
                    self.weight_dtype = weight.dtype
            check_state(state, prefix, keys_of(name, self.scheme), self.stored(name))
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def _quantize_in_state(self, state: dict[str, Any], prefix: str, name: str) -> None:
        keys, own = [prefix + key for key in keys_of(name, self.scheme)], self.stored(name)
        if any(key in state for key in keys):
            parts = " or ".join(self.scheme.parts)
            raise RuntimeError(f"the state has {prefix}{name} and also its {parts}; remove one or the other")
        _require(prefix + name, state[prefix + name], PLAIN_FLOATS, self.meta_weight(name).shape)
        weight = by_rows(self, gathered(state.pop(prefix + name)))
        if own[1].is_floating_point() and (weight.dtype == torch.float16) != (own[1].dtype == torch.float16):
            weight = weight.to(own[1].dtype)  # int4's scales take their type from the weight's.
        stored = encode(self.scheme, weight)
        if is_sharded(own[0]):
            stored = sharded_like(own[0], self.scheme, stored, self.weight_shapes[name])
        state.update(zip(keys, stored, strict=True))

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [super().extra_repr(), str(self.scheme)]))


def refuse(module_name: str, title: str, what: str, name: str = "weight") -> NoReturn:
    cure = f"add {module_name!r} to convert's skip, or convert to BF16"
    raise TypeError(f"{module_name}.{name} is in {title}, so it {what}; {cure}")


def check_state(state: dict[str, Any], prefix: str, keys: list[str], likes: Stored) -> None:
    """Refuses what PyTorch would cast to rubbish, or load by halves."""
    for key, like in zip((prefix + key for key in keys), likes, strict=True):
        if key in state:
            is_fp8_codes = key.endswith("codes") and likes[1].dtype == torch.int32
            _require(key, state[key], (like.dtype, torch.float8_e4m3fn) if is_fp8_codes else (like.dtype,), like.shape)
            if state[key].dtype != like.dtype:
                state[key] = state[key].view(like.dtype)


def check_fp8_state(state: dict[str, Any], prefix: str, scheme: Fp8, weight: Tensor) -> None:
    check_state(state, prefix, keys_of("weight", scheme), layout(scheme, weight.shape, torch.float32))


def _require(key: str, value: object, dtypes: tuple[torch.dtype, ...], shape: tuple[int, ...]) -> None:
    if not isinstance(value, Tensor) or value.dtype not in dtypes:
        found = value.dtype if isinstance(value, Tensor) else type(value).__name__
        wanted = " or ".join(map(str, dtypes))
        raise RuntimeError(f"{key} is {found}, but must be {wanted}; load the state as it was saved, with no cast")
    if value.shape != shape:
        cure = "load it into a model of the sizes, and the granularity, that it was saved with"
        raise RuntimeError(f"{key}.shape is {list(value.shape)}, but must be {list(shape)}; {cure}")
