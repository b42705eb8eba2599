"""Finds the parts of a package, so that adding one touches no list."""

import importlib
from pathlib import Path
from types import ModuleType


def modules_in(package: ModuleType, pattern: str = "[!_]*.py") -> list[ModuleType]:
    folder = Path(package.__path__[0])
    names = (".".join(path.relative_to(folder).with_suffix("").parts) for path in sorted(folder.glob(pattern)))
    return [importlib.import_module(f"{package.__name__}.{name}") for name in names]
