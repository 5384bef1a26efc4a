"""A hash of any Python object that changes when its code or its data does, and not between processes.

Pickle will not do: it writes a function or a class as its name, so an edit goes unseen. Here only what an
installed library defines is taken by name, with the library's version. A user's own code is taken by value,
with everything that it refers to.
"""

import contextlib
import dis
import functools
import gc
import hashlib
import os
import types
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import numpy as np

from cfrl.experiments.libraries import library

_MOST_BYTES_READ = 2**26  # of a larger file, the size and the date will do
_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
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
        if kind in (types.NoneType, types.EllipsisType, bool, int, float, complex):
            self._write(repr(value))
        elif kind is bytes:
            self._write(f"bytes {len(value)}")
            self._hash.update(value)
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
        if release := library(value.__globals__.get("__name__", "")):
            yield release, value.__qualname__
            if "<locals>" not in value.__code__.co_qualname:
                return
        else:
            yield value.__name__, value.__code__, vars(value)
            yield from _imports(value.__code__, value.__globals__)
            for name in _global_names(value.__code__):
                if name in value.__globals__:
                    yield value.__globals__[name]
        yield value.__defaults__, value.__kwdefaults__
        yield [cell.cell_contents for cell in value.__closure__ or ()]
    elif isinstance(value, type | types.ModuleType):
        is_class = isinstance(value, type)
        yield value.__name__
        if release := library(value.__module__ if is_class else value.__name__):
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
    elif kind is np.random.Generator and _is_unseeded(value):
        yield "unseeded"  # new in every process; identity.py sees it if anything draws from it
    elif isinstance(value, np.ufunc):
        yield value.__name__, list(filter(callable, gc.get_referents(value)))  # what np.frompyfunc wrapped
    else:
        recipe = value.__reduce_ex__(4)
        if isinstance(recipe, str):
            yield recipe, getattr(value, "__module__", None), getattr(value, "__wrapped__", None)
        else:
            yield from (_without_caches(kind, part) for part in recipe)
        # An object may leave state out of its pickle, as Gymnasium's EzPickle does.
        if not library(kind.__module__):
            yield _without_caches(kind, getattr(value, "__dict__", None))


def _global_names(code: types.CodeType) -> Iterator[str]:
    """Yield the globals that code reads. `co_names` would take `self.grid` for the global `grid` too."""
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in _GLOBAL_READS)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


def _imports(code: types.CodeType, namespace: dict[str, Any]) -> Iterator[Any]:
    """Yield what the import statements inside a function would give it."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            with contextlib.suppress(ImportError):
                yield __import__(step.argval, namespace, None, names.argval or (), level.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _imports(constant, namespace)


def _is_unseeded(rng: np.random.Generator) -> bool:
    entropy = getattr(rng.bit_generator.seed_seq, "entropy", None)
    return isinstance(entropy, int) and entropy.bit_length() > 96  # the system gives 128 bits


def _without_caches(kind: type, part: Any) -> Any:
    """Return an object's attributes but for a library's cached properties, which tell only of its use."""
    if type(part) is not dict:
        return list(part) if isinstance(part, Iterator) else part
    cached = {name for name in part if _is_librarys_cache(getattr(kind, str(name), None))}
    cached.add("_np_random_seed")  # Gymnasium's note of the seed that its generator already shows
    return {name: member for name, member in part.items() if name not in cached}


def _is_librarys_cache(member: object) -> bool:
    """A user's own may have been assigned to, or have outlived what it was computed from."""
    return type(member) is functools.cached_property and library(member.func.__module__) is not None


def _file_stamp(text: Any) -> str:
    """Code that holds a file's name may read the file later, so what is in it counts too."""
    if not (os.path.isfile(text) and os.access(text, os.R_OK)):
        return ""
    if (status := os.stat(text)).st_size > _MOST_BYTES_READ:
        return f" {status.st_size} {status.st_mtime_ns}"
    with open(text, "rb") as file:
        return " " + hashlib.file_digest(file, "sha256").hexdigest()
