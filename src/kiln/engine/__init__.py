"""Container engines: Docker, the host's Podman, and a private Podman, behind one class."""

import importlib
import sys
from types import ModuleType


class _Deferred(ModuleType):
    """Stands for a module until something in it is used."""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


# The docker SDK imports paramiko for ssh:// hosts, and that takes longer than all the rest of the SDK.
sys.modules.setdefault("paramiko", _Deferred("paramiko"))
