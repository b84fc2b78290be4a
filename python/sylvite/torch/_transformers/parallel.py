"""Lets transformers' tensor-parallel plan shard a layer that is quantized already, and so has no weight to shard."""

import functools
import importlib
from typing import Any

import torch
from torch import nn

from sylvite.torch._checks import is_sharded
from sylvite.torch._conversion.quantized_layer import QuantizedLayer
from sylvite.torch._conversion.quantized_state import by_rows
from sylvite.torch._conversion.sharding import sharded_like


def shard_quantized_layers() -> None:
    try:
        base = importlib.import_module("transformers.distributed.tensor_parallel").TensorParallelLayer
    except ImportError:
        return
    install = base.install_forward

    @functools.wraps(install)
    def install_forward(style: Any, module: nn.Module, mesh: Any, **keywords: Any) -> Any:
        if isinstance(module, QuantizedLayer) and not is_sharded(module.codes):
            weight = _sharded_stand_in(style, module, mesh, keywords)
            try:
                module.store(sharded_like(by_rows(module, weight), module.scheme, module.stored()))
            except ValueError as error:
                raise ValueError(f"{module.qualified_name} can't be sharded: {error}") from None
        return install(style, module, mesh, **keywords)

    base.install_forward = install_forward


def _sharded_stand_in(style: Any, layer: QuantizedLayer, mesh: Any, keywords: dict[str, Any]) -> torch.Tensor:
    """The plan says how it would shard a weight by doing so to a meta one."""
    held = layer._parameters
    layer._parameters = {"weight": layer.meta_weight()}
    try:
        style.shard_param(layer, "weight", mesh, **keywords)
        return layer._parameters["weight"].detach()  # type: ignore[union-attr]
    finally:
        layer._parameters = held
