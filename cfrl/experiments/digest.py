"""A hash of any Python object that changes when its code or its data does, and not between processes.

Pickle writes a function or a class as its name, so an edit would go unseen. Here only a library's code is
taken by name, with its version. The user's is taken by value, with everything that it refers to.
"""

import contextlib
import dis
import gc
import hashlib
import inspect
import os
import sys
import sysconfig
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path, PurePath
from types import CodeType, EllipsisType, FunctionType, MappingProxyType, MethodType, ModuleType, NoneType
from typing import Any

import numpy as np

_OURS = ("cfrl", "cython_ext", "gym_noisygrid")
_MOST_BYTES_READ = 2**26  # of a larger file, the size and the date will do


def digest(value: object) -> str | None:
    """Return the hash, or None if something in `value` cannot be looked into, such as a lock or a socket."""
    seen: dict[int, tuple[int, object]] = {}  # holds each object, so that no id is used twice

    def text(value: Any) -> str:
        if type(value) in (NoneType, EllipsisType, bool, int, float, complex) or isinstance(value, np.dtype):
            return repr(value)
        if type(value) is str or isinstance(value, PurePath):  # code may read the file of that name
            return repr(value) + _file_stamp(value)
        if type(value) not in (tuple, bytes):
            if id(value) in seen:
                return f"#{seen[id(value)][0]}"
            seen[id(value)] = len(seen), value
        data = value if type(value) is bytes else ascii([text(part) for part in _parts(value)]).encode()
        return type(value).__name__ + hashlib.sha256(data).hexdigest()

    with contextlib.suppress(Exception):  # an object's __reduce__ is the user's code
        return text((value,))
    return None


def is_users(module: str) -> bool:
    """Return whether a module is the user's own: not ours, not Python's, and not installed."""
    top, file = module.partition(".")[0], _attribute(module, "__file__")
    if top in _OURS or (top in sys.stdlib_module_names and not file):
        return False
    return top == "__main__" or not file or not _is_installed(file, top)


def users_modules() -> set[str]:
    """Return the names of the user's modules that were imported from a source file."""
    names = (name for name in list(sys.modules) if _attribute(name, "__file__").endswith(".py"))
    return {name for name in names if is_users(name) and _attribute(name, "__name__") == name}


def _parts(value: Any) -> Iterator[Any]:
    """Yield what an object is made of."""
    kind = type(value)
    if kind in (tuple, list, set, frozenset):
        yield from value if kind in (tuple, list) else sorted(value, key=repr)
    elif kind in (dict, MappingProxyType):
        yield from value.items()
    elif kind is CodeType:
        yield value.co_code, value.co_consts, value.co_exceptiontable
        yield repr((value.co_names, value.co_varnames, value.co_argcount, value.co_flags))
    elif kind is FunctionType:
        if is_users(module := value.__globals__.get("__name__", "")):
            yield value.__name__, value.__code__, vars(value), *_reads(value.__code__, value.__globals__)
        else:
            yield _release(module), value.__qualname__
        if is_users(module) or "<locals>" in value.__code__.co_qualname:
            yield value.__defaults__, value.__kwdefaults__, *map(gc.get_referents, value.__closure__ or ())
    elif isinstance(value, type | ModuleType):
        module = value.__module__ if isinstance(value, type) else value.__name__
        yield value.__name__, getattr(value, "__bases__", None), is_users(module) or _release(module)
        if is_users(module):
            yield _file_stamp(getattr(value, "__file__", None) or "")  # it may be compiled
            yield [item for item in vars(value).items() if not _is_bookkeeping(*item)]
    elif kind in (property, cached_property, staticmethod, classmethod, MethodType):
        yield [getattr(value, name, None) for name in ("fget", "fset", "func", "__func__", "__self__")]
    elif kind is np.ufunc:
        yield value.__name__, *filter(callable, gc.get_referents(value))  # what np.frompyfunc wrapped
    elif kind is np.random.Generator and np.max(getattr(value.bit_generator.seed_seq, "entropy", 0)) > 2**96:
        yield "unseeded"  # new in every process; a trial run shows it if anything draws from it
    elif isinstance(recipe := value.__reduce_ex__(4), str):
        yield recipe, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)
    else:  # an object may leave state out of its pickle, as Gymnasium's EzPickle does
        for part in (*recipe, is_users(kind.__module__) and getattr(value, "__dict__", None)):
            if type(part) is dict:
                yield [item for item in part.items() if not _is_cache(kind, str(item[0]))]
            else:
                yield list(part) if isinstance(part, Iterator) else part


def _reads(code: CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """Yield the globals that code reads, and what it imports. `co_names` would list attributes too."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for i, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            yield namespace.get(step.argval)
        elif step.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                yield __import__(step.argval, namespace, None, steps[i - 1].argval or (), steps[i - 2].argval)
        elif isinstance(step.argval, CodeType):
            yield from _reads(step.argval, namespace)


def _is_bookkeeping(name: str, member: object) -> bool:
    """What Python keeps in a namespace for itself, such as __doc__ and __firstlineno__."""
    return name in ("_abc_impl", "__dict__", "__weakref__") or (
        name[:2] == "__" and not hasattr(member, "__get__")
    )


def _is_cache(kind: type, name: str) -> bool:
    """A library's cached property tells only of past use, and so does Gymnasium's note of its seed."""
    member = getattr(kind, name, None)
    return name == "_np_random_seed" or (
        type(member) is cached_property and not is_users(member.func.__module__)
    )


@cache
def _release(module: str) -> str:
    """A package that its author installs again and again seldom gets a new version, hence the source."""
    top, file = module.partition(".")[0], _attribute(module, "__file__")
    if top in _OURS or top in sys.stdlib_module_names:
        return module
    return f"{module} {_attribute(top, '__version__')} {file.endswith('.py') and _file_stamp(file)}"


@cache
def _is_installed(file: str, top: str) -> bool:
    root = next((folder for folder in Path(file).parents if folder.name == top), Path(file)).parent
    standard = file.startswith(sysconfig.get_path("stdlib") + os.sep)
    return standard or root.name.endswith("-packages") or any(root.glob("*.dist-info"))


def _attribute(module: str, name: str) -> str:
    """A lazy module would load on any ordinary look-up."""
    return str(inspect.getattr_static(sys.modules.get(module), name, None) or "")


def _file_stamp(path: Any) -> str:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    if (status := os.stat(path)).st_size > _MOST_BYTES_READ:
        return f"{status.st_size} {status.st_mtime_ns}"
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()
