"""Which modules are installed libraries, the same wherever a run is done, and which are the user's own."""

import hashlib
import sys
import sysconfig
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType

_OURS = ("cfrl", "cython_ext", "gym_noisygrid")
_STANDARD = sysconfig.get_path("stdlib")


def library(module: str) -> str | None:
    """Return what identifies a library's module: its name, version and source. None if it is the user's."""
    if not _is_installed(module):
        return None
    top = module.partition(".")[0]
    if top in _OURS or top in sys.stdlib_module_names:
        return module
    # A package that its author installs again and again seldom gets a new version each time.
    source = _source_hash(_file(module)) if _file(module).endswith(".py") else ""
    return f"{module} {_namespace(top).get('__version__', '')} {source}"


def users_modules() -> list[ModuleType]:
    """Return the user's own modules that have been imported from a source file."""
    return [
        module
        for name, module in sys.modules.copy().items()
        if _file(name).endswith(".py") and not _is_installed(name) and _namespace(name)["__name__"] == name
    ]


def _is_installed(module: str) -> bool:
    top = module.partition(".")[0]
    if top in _OURS or top in sys.builtin_module_names:
        return True
    file = _file(top) or _file(module)
    if top in sys.stdlib_module_names and (not file or file.startswith(_STANDARD)):
        return True
    return top != "__main__" and bool(file) and _among_distributions(file, top)


@cache
def _among_distributions(file: str, top: str) -> bool:
    """Return whether the folder that a package was found in is one that packages are installed into."""
    path = Path(file)
    root = next((folder.parent for folder in path.parents if folder.name == top), path.parent)
    return root.name.endswith("-packages") or any(root.glob("*.dist-info"))


@lru_cache(maxsize=1024)
def _source_hash(file: str) -> str:
    return hashlib.sha256(Path(file).read_bytes()).hexdigest() if Path(file).is_file() else ""


def _namespace(module: str) -> dict[str, object]:
    found = sys.modules.get(module)
    # A lazy module would load on any ordinary look-up.
    return object.__getattribute__(found, "__dict__") if issubclass(type(found), ModuleType) else {}


def _file(module: str) -> str:
    file = _namespace(module).get("__file__")
    return file if isinstance(file, str) else ""
