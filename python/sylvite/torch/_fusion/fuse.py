"""Finds what can be fused around the converted layers, and fuses it."""

from collections import Counter, defaultdict
from typing import Any

from torch import nn

from sylvite.torch._conversion.classes import Mixin, change_class, has_own_forward, original_class, with_mixin
from sylvite.torch._conversion.selection import Choice, memory_of
from sylvite.torch._fusion.block import FusedBlock
from sylvite.torch._fusion.formulas import read_forward
from sylvite.torch._fusion.mlp import FusedMlp
from sylvite.torch._fusion.norm import FusedNorm
from sylvite.torch._fusion.projections import FusedProjections, rejoin

# Of the modules that call "sdpa" through transformers' registry, these get our attention instead.
TAKES_OUR_ATTENTION = "takes_sylvite_attention"

_KINDS: tuple[Any, ...] = (FusedNorm, FusedMlp, FusedProjections, FusedBlock)
_ATTENTION = "scores, softmax and values, on a GPU"


class Fusions:
    """Making one changes nothing."""

    def __init__(self, model: nn.Module, chosen: list[Choice], skipped: set[nn.Module]) -> None:
        self.kinds: dict[nn.Module, Any] = {}
        self.structures: dict[nn.Module, Any] = {}
        self.modules = [(name or type(each).__name__, each) for name, each in model.named_modules() if chosen]
        self.modules = [(name, module) for name, module in self.modules if module not in skipped]
        layers: set[nn.Module] = {choice.layer for choice in chosen if isinstance(choice.layer, nn.Linear)}
        # Joining moves a layer's tensors, which would part them from another's that share their memory.
        holders = Counter(map(memory_of, model.parameters()))
        movable = {layer for layer in layers if all(holders[memory_of(x)] == 1 for x in layer.parameters())}
        for _, module in reversed(self.modules):  # Children first.
            self._plan(module, layers, movable)

    def _plan(self, module: nn.Module, layers: set[nn.Module], movable: set[nn.Module]) -> None:
        original: Any = original_class(module)
        if original.__module__.startswith(("torch.", "sylvite.")) or has_own_forward(module):
            return
        if isinstance(module, Mixin) and module.mixin not in _KINDS:
            return
        for kind in _KINDS if (reading := read_forward(original)) else ():
            structure = kind.structure_of(module, reading, movable if kind is FusedProjections else layers, self.kinds)
            if structure is not None and not _would_hide_a_name(kind, module):
                self.kinds[module], self.structures[module] = kind, structure
                return

    def names(self) -> dict[str, list[str]]:
        """The modules, by what is fused in them."""
        names = defaultdict(list)
        for name, module in self.modules:
            if module in self.kinds:
                names[self.kinds[module].title].append(name)
            if _calls_attention_registry(module):
                names[_ATTENTION].append(name)
        return names

    def apply(self) -> None:
        for module, kind in self.kinds.items():
            if not isinstance(module, Mixin):
                vars(module)["structure"] = self.structures[module]
                change_class(module, with_mixin(kind, type(module)))
                if kind is FusedProjections:
                    module.register_load_state_dict_post_hook(rejoin)  # type: ignore[no-untyped-call]
            if isinstance(module, FusedProjections):
                rejoin(module)
        for _, module in self.modules:
            if _calls_attention_registry(module):
                vars(module)[TAKES_OUR_ATTENTION] = True


def _would_hide_a_name(kind: type, module: nn.Module) -> bool:
    added = {*dir(kind), "structure", "mixin", "original"}.difference(dir(nn.Module))
    return not isinstance(module, Mixin) and any(hasattr(module, name) for name in added if not name.startswith("__"))


def _calls_attention_registry(module: nn.Module) -> bool:
    forward: Any = original_class(module).forward
    while hasattr(forward, "__wrapped__"):
        forward = forward.__wrapped__
    return "ALL_ATTENTION_FUNCTIONS" in getattr(getattr(forward, "__code__", None), "co_names", ())
