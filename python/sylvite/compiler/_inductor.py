"""Points the Halide back end of PyTorch's compiler at Sylvite. See docs/inductor.md."""

import contextlib
import ctypes
import hashlib
import os
from pathlib import Path
from typing import Any

from sylvite.compiler._bridge import PLUGIN, nvrtc_of_wheel
from sylvite.compiler._sms import RUNTIME, Sms, checked_sms


def link_plugin(sms: Sms, parent: Path) -> tuple[str, Path]:
    """The name that the plugin goes by for these SMs, and a folder where Inductor finds it. See compiler/plugin.cpp."""
    plugin = PLUGIN.resolve()
    # Kernels call the runtime's internals, so those that another build left in Inductor's caches must not be found.
    build = hashlib.sha256(os.fsencode(plugin) + plugin.read_bytes()).hexdigest()[:16]
    name = "_".join(["sylvite", *checked_sms(sms), f"build{build}"])
    folder = parent / name
    folder.mkdir(parents=True, exist_ok=True)
    for link, target in {f"libautoschedule_{name}.so": plugin, "libnvrtc.so.13": nvrtc_of_wheel()}.items():
        with contextlib.suppress(FileExistsError):
            if target:
                (folder / link).symlink_to(target)
    return name, folder


def enable_inductor(*, sms: Sms = None) -> None:
    """From now on, torch.compile builds a GPU's pointwise and reduction kernels with Sylvite, in place of Triton."""
    from torch._inductor import config
    from torch._inductor.runtime.cache_dir_utils import cache_dir

    import sylvite.torch  # noqa: F401 (it lends the kernels PyTorch's allocator)
    from sylvite.compiler._inductor_backend import register

    name, folder = link_plugin(sms, Path(cache_dir()))
    os.environ["HALIDE_LIB"] = str(folder)
    # Inductor's link line has no place for the runtime, so its kernels find that when they are loaded.
    ctypes.CDLL(str(RUNTIME), mode=os.RTLD_GLOBAL)
    halide: Any = config.halide
    halide.scheduler_cuda = name
    halide.asserts = True  # Without them Halide drops a launch's failure too.
    config.cuda_backend = "halide"
    register()
