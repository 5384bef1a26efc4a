"""Respelling the advice in a message, which the library gives in Python's syntax, in a command's flags."""

import argparse
import ast
import re
import shlex
from collections.abc import Mapping
from typing import Any

KnownFlags = Mapping[str, argparse.Action]

_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMBER = r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?"
_GROUP = rf"""\{{(?:{_TEXT}|[^{{}}'"])*+\}}|\[(?:{_TEXT}|[^\[\]'"])*+\]|\((?:{_TEXT}|[^()'"])*+\)"""
# Quoted text is the user's own, and is passed over. An apostrophe within a word opens no quotation.
_TOKEN = re.compile(
    rf"(?<!\w)(?:{_TEXT})|--[\w-]+ \w+=\S*|(?<![\w./\\(-])(?P<name>[a-z][a-z_]*)="
    rf"(?:(?P<value>{_TEXT}|{_GROUP}|{_NUMBER}|True|False|None|\.\.\.)|(?![\w/]))"
)
_PLACEHOLDER = "NAME"


def in_flags(message: str, flags: KnownFlags) -> str:
    """Return a message with `--name value` for each `name=value` that one of these flags can give."""

    def respell(token: re.Match[str]) -> str:
        return (token["name"] and _as_flag(token["name"], token["value"], flags)) or token[0]

    return _TOKEN.sub(respell, message)


def _as_flag(name: str, text: str | None, flags: KnownFlags) -> str | None:
    flag = "--column" if name == "columns" else "--" + name.replace("_", "-")
    if flag not in flags:
        return None
    if text is None or text == "...":
        return flag
    if re.fullmatch(_NUMBER, text):
        return f"{flag} {text}"
    try:
        value = ast.literal_eval(text)
    except (MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return None
    if isinstance(value, dict):
        return " ".join(f"{flag} {shlex.quote(f'{key}={_joined(entry)}')}" for key, entry in value.items())
    if value is None:
        return f"no {flag}"
    if isinstance(value, bool) and flags[flag].nargs == 0:
        if value:
            return flag
        negation = f"--no-{flag[2:]}"
        return negation if negation in flags else f"no {flag}"
    if isinstance(value, list | tuple) and flags[flag].nargs is not None:
        return " ".join([flag, *(shlex.quote(_joined(entry)) for entry in value)])
    return f"{flag} {shlex.quote(_joined(value))}"


def _joined(value: Any) -> str:
    """Return a value as a flag takes it: a list has commas between its entries, and None is nothing."""
    if value is None:
        return ""
    if value is Ellipsis:
        return _PLACEHOLDER
    if isinstance(value, list | tuple):
        entries = [_joined(entry) for entry in value] + ["..."] * (Ellipsis in value)
        return ",".join(f'"{entry}"' if "," in entry else entry for entry in entries)
    return str(value)
