"""Generate draft radiology reports from chest X-rays, for research."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lrta.errors import InputError

if TYPE_CHECKING:
    from lrta.inference.judge import Judge
    from lrta.inference.reporter import Reporter

__all__ = ["InputError", "Judge", "Reporter"]
_LAZY_EXPORT_MODULES = {"Judge": "lrta.inference.judge", "Reporter": "lrta.inference.reporter"}


def __getattr__(name: str) -> Any:
    # The import is lazy because importing torch takes seconds, which would slow down `lrta --help`.
    if name in _LAZY_EXPORT_MODULES:
        return getattr(import_module(_LAZY_EXPORT_MODULES[name]), name)
    raise AttributeError(f"module 'lrta' has no attribute {name!r}")
