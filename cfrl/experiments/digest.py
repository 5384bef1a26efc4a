"""A hash of any Python object that changes when its code or its data does, and not between processes.

Pickle will not do: it writes a function or a class as its name, so an edit goes unseen. Here only what an
installed library defines is taken by name, with the library's version. A user's own code is taken by value,
with everything that it refers to.
"""

import functools
import hashlib
import os
import site
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

_OURS = ("cfrl", "cython_ext", "gym_noisygrid")
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
# What Python keeps in a namespace for its own use, and what says only where the code stands.
_BOOKKEEPING = frozenset(
    "__abstractmethods__ __annotations__ __builtins__ __cached__ __dataclass_fields__ __dataclass_params__ "  # noqa: SIM905
    "__dict__ __doc__ __file__ __firstlineno__ __loader__ __module__ __orig_bases__ __path__ __slotnames__ "
    "__spec__ __warningregistry__ __weakref__ _abc_impl".split()
)


def digest(value: object) -> str | None:
    """Return the hash, or None if something in `value` cannot be looked into, such as a lock or a socket."""
    try:
        return _Walk().digest(value)
    except Exception:  # an object's __reduce__ is the user's code
        return None


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, object]] = {}  # holds each object, so that no id is used twice

    def digest(self, value: object) -> str:
        self._hash = hashlib.sha256()
        self._add(value)
        return self._hash.hexdigest()

    def _write(self, text: str) -> None:
        self._hash.update(f"{len(text)}:{text}".encode(errors="backslashreplace"))

    def _add(self, value: Any) -> None:
        kind = type(value)
        if kind in (types.NoneType, types.EllipsisType, bool, int, float, complex, bytes):
            self._write(repr(value))
        elif kind is str or isinstance(value, PurePath):
            self._write(repr(value) + _file_stamp(value))
        elif kind is not tuple and id(value) in self._seen:
            self._write(f"again {self._seen[id(value)][0]}")
        elif isinstance(value, np.dtype):
            self._write(repr(value))
        elif kind is np.ndarray and not value.dtype.hasobject:
            self._write(f"array {value.dtype.descr} {value.shape}")
            self._hash.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            if kind is not tuple:
                self._seen[id(value)] = len(self._seen), value
            self._write(kind.__name__)
            for part in _parts(value):
                self._add(part)
            self._write("end")


def _parts(value: Any) -> Iterator[Any]:
    """Yield what an object is made of."""
    kind = type(value)
    if kind in (tuple, list):
        yield from value
    elif kind in (set, frozenset):
        yield from sorted(value, key=repr)
    elif kind in (dict, types.MappingProxyType):
        yield from value.items()
    elif kind is types.CodeType:
        yield value.co_code, value.co_consts, value.co_exceptiontable
        yield repr((value.co_names, value.co_varnames, value.co_argcount, value.co_flags))
    elif kind is types.FunctionType:
        yield value.__defaults__, value.__kwdefaults__
        if release := _release(value.__globals__.get("__name__", "")):
            yield release, value.__qualname__
            if "<locals>" not in value.__code__.co_qualname:
                return
        else:
            yield value.__code__, vars(value)
            for name in _names(value.__code__):
                if name in value.__globals__:
                    yield value.__globals__[name]
        yield [cell.cell_contents for cell in value.__closure__ or ()]
    elif isinstance(value, type | types.ModuleType):
        is_class = isinstance(value, type)
        yield value.__name__
        if release := _release(value.__module__ if is_class else value.__name__):
            yield release
        else:
            yield value.__bases__ if is_class else _file_stamp(getattr(value, "__file__", None) or "")
            yield {name: member for name, member in vars(value).items() if name not in _BOOKKEEPING}
    elif kind is property:
        yield value.fget, value.fset
    elif kind is functools.cached_property:
        yield value.func
    elif kind in (staticmethod, classmethod, types.MethodType):
        yield value.__func__, getattr(value, "__self__", None)
    elif isinstance(value, np.ufunc):
        yield value.__name__
    else:
        recipe = value.__reduce_ex__(4)
        if isinstance(recipe, str):
            yield recipe, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)
        else:
            yield from (list(part) if isinstance(part, Iterator) else part for part in recipe)
        # An object may leave state out of its pickle, as Gymnasium's EzPickle does.
        if not _release(kind.__module__):
            yield getattr(value, "__dict__", None)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _release(module: str) -> str | None:
    """Return the name and version of an installed library's module, or None for the user's own."""
    top = module.partition(".")[0]
    package = sys.modules.get(top)
    file = getattr(package, "__file__", None) or getattr(sys.modules.get(module), "__file__", None) or ""
    if top in _OURS or top in sys.builtin_module_names:
        return module
    if top != "__main__" and file.startswith(_LIBRARIES):
        return f"{module} {getattr(package, '__dict__', {}).get('__version__', '')} {sys.version_info[:2]}"
    return None


def _file_stamp(text: Any) -> str:
    """Code that holds a file's name may read the file later, so its size and date count too."""
    if not os.path.isfile(text):
        return ""
    status = os.stat(text)
    return f" {status.st_size} {status.st_mtime_ns}"
