"""Puts off loading modules that the standard library imports and seldom uses.

`http.client` loads `ssl` whatever the server's scheme, and `pathlib` loads `ipaddress`. That slows
every command, and each supervisor would carry them. Only a process of our own may call this.
"""

from __future__ import annotations

import _thread
import importlib
import sys
from types import ModuleType

_lock = _thread.allocate_lock()


class _Deferred(ModuleType):
    def __getattr__(self, attribute: str) -> object:
        if attribute in ("__path__", "__file__"):  # The import system, or `inspect`, is asking.
            raise AttributeError(attribute)
        return getattr(_load(self.__name__), attribute)


def defer(*names: str) -> None:
    """`import` then gives a stand-in for each, which loads the module when it is first used."""
    for name in names:
        sys.modules.setdefault(name, _Deferred(name))


def _load(name: str) -> ModuleType:
    with _lock:
        if isinstance(sys.modules.get(name), _Deferred):
            del sys.modules[name]
    return importlib.import_module(name)
