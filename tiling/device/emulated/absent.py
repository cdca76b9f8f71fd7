"""The parts of `numba.cuda` that need a real GPU. Each raises an error that says so."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tiling.errors import NotModelledError


def not_modelled(feature: str) -> NotModelledError:
    return NotModelledError(
        f"The emulator does not model {feature}. Leave it out, or run this on a GPU."
    )


def _refusal(feature: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise not_modelled(feature)

    return refuse


HOST_FUNCTIONS = {
    name: _refusal(f"cuda.{name}()")
    for name in ("external_stream", "open_ipc_array", "set_memory_manager")
}


def disconnect_driver(device: Any) -> None:
    """Whatever still reaches for the CUDA driver is something that is not emulated."""
    driver = getattr(sys.modules.get("numba.cuda.cudadrv.driver"), "Driver", None)
    if driver is None:  # the simulator has none
        return

    def refuse(self: Any, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise not_modelled(f"the CUDA driver ({name})")

    driver.__getattr__ = refuse
    driver.get_device = lambda self, devnum=0: device
