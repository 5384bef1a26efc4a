"""Telling whether two hosts have the same version of a user's class or function.

Bytecode differs from one Python to the next, and the rest of a script from host to host. So this takes the
source of the definition, with whatever it uses from its own file. Comments and layout do not count.
"""

import ast
import hashlib
import inspect
import linecache
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from cfrl.network.keywords import OWN

_Definition = ast.FunctionDef | ast.ClassDef


def code_digests(own: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest for each of the user's objects whose source can be found."""
    digests = {}
    for name in own.keys() & set(OWN):
        if texts := [text for file, defined in _origins(own[name]) for text in _source(file, defined)]:
            digests[name] = hashlib.sha256("\n".join(texts).encode()).hexdigest()[:32]
    return dict(sorted(digests.items()))


def check_code(own: Mapping[str, Any], hubs: Mapping[str, Any], site: str) -> None:
    """Refuse an object whose source is not the hub's."""
    for name, digest in code_digests(own).items():
        if hubs.get(name, digest) != digest:
            raise ValueError(
                f"{site} does not fit the hub: it has another version of the code of the {name}; give every "
                "host the same file"
            )


def _origins(value: Any) -> Iterator[tuple[str, str]]:
    """Yield the file and the name of a function; or of a class, and of its bases that are no library's."""
    if inspect.isfunction(value):
        yield value.__code__.co_filename, value.__name__
        return
    kind = value if isinstance(value, type) else type(value)
    for base in kind.__mro__:
        if base.__module__.partition(".")[0] in {"cfrl", *sys.stdlib_module_names} - {"__main__"}:
            continue
        # A file that was run, and not imported, is known only to the functions in it.
        methods = (member for member in vars(base).values() if inspect.isfunction(member))
        files = [
            one.__code__.co_filename
            for one in methods
            if one.__code__.co_qualname.startswith(base.__qualname__)
        ]
        if files and (base is kind or "-packages" not in files[0]):
            yield files[0], base.__name__


def _source(file: str, name: str) -> list[str]:
    """Return the definition of a name, and those at the top of the file that it depends on."""
    try:
        module = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return []
    definitions = [node for node in ast.walk(module) if isinstance(node, _Definition)]
    for definition in definitions:
        if ast.get_docstring(definition) is not None:
            del definition.body[0]
    used: list[ast.stmt] = [definition for definition in definitions if definition.name == name]
    for statement in used:  # which grows meanwhile
        reads = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        reads -= _local_names(statement)
        used += [other for other in module.body if other not in used and reads & _defined_by(other)]
    return sorted(map(ast.unparse, used))


def _defined_by(statement: ast.stmt) -> set[str]:
    if isinstance(statement, _Definition):
        return {statement.name}
    if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
        return _assigned(statement)
    return set()


def _local_names(statement: ast.stmt) -> set[str]:
    """Return the arguments and variables of the functions in a statement, which hide the file's own."""
    functions = [node for node in ast.walk(statement) if isinstance(node, ast.FunctionDef | ast.Lambda)]
    arguments = {
        node.arg for function in functions for node in ast.walk(function) if isinstance(node, ast.arg)
    }
    return arguments.union(*map(_assigned, functions))


def _assigned(tree: ast.AST) -> set[str]:
    return {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
