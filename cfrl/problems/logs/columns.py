"""Finding a log's columns among a table's, however their names are spelt."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from functools import lru_cache

from cfrl.arguments import check_choice, suggestion
from cfrl.errors import warn_caller

REQUIRED = ("state", "action", "reward")
LABELLED = ("state", "action", "next_state")  # each may be made up of several columns
ROLES = (*REQUIRED, "next_state", "terminated", "truncated", "episode", "step")

# Passing over a column with one of these names would silently change what the log says.
_LOOK_ALIKES = {
    "next_state": r"next(obs|observations?|states)|(new|to|resulting)state|state(next|after|prime|tp?1)",
    "terminated": r"(is)?(dones?|terminals?|terminations?|terminate)",
    "truncated": r"(is)?(timeouts?|truncations?|truncate)",
    "episode": r"episodes|(episode|trajectory|traj)(id|no|number|index)|trajectory",
    "step": r"steps|timestep|step(id|no|number|index)",
}
# A column that may say whose row it is, by its words in lower case.
_OWNER = re.compile(
    r"(?!.*(state|action))"
    r"((.* )?id|.*(patient|customer|client|user|subject|session|stay|case) ?(id|no|number)?)"
)

Names = dict[str, list[str]]
Found = dict[str, list[int]]


@lru_cache(4096)
def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", re.sub(r"^([^'‘’]+)['’′]$", r"\1prime", name.casefold())) or name


def check_columns(columns: object) -> Names:
    """Return the names that the user gave for some roles; none for a role that the log is said to lack."""
    if not isinstance(columns, Mapping | None):
        raise TypeError(f"columns must be a dict such as {{'state': 'bed'}}, got {reprlib.repr(columns)}")
    names: Names = {}
    for role, given in (columns or {}).items():
        check_choice("each key of columns", role, ROLES)
        listed = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
        if (not listed and role in REQUIRED) or (len(listed) > 1 and role not in (*LABELLED, "episode")):
            raise ValueError(f"columns[{role!r}] must name one column, got {reprlib.repr(given)}")
        names[role] = list(map(str, listed))
    return names


def resemblance(header: Sequence[str], names: Names) -> int:
    """Count the log's columns in a line that may be its header."""
    wanted = {_key(name) for role in ROLES for name in names.get(role, [role])}
    return len(wanted & set(map(_key, header)))


def possible_episodes(header: Sequence[object], found: Found, names: Names) -> list[int]:
    """Return the unused columns that may name the episodes, where the next states depend on that."""
    if "next_state" in found or "episode" in (*found, *names):
        return []
    used = {column for columns in found.values() for column in columns}
    words = (re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", str(name)).strip().lower() for name in header)
    return [column for column, name in enumerate(words) if column not in used and _OWNER.fullmatch(name)]


def find_columns(place: str, header: Sequence[object], names: Names) -> Found:
    """Return the positions of the columns of each role that the log has."""
    texts = list(map(str, header))
    keys = list(map(_key, texts))
    wanted = {role: names.get(role, [role]) for role in ROLES}
    following = [f"next_{name}" for name in wanted["state"]]
    if "next_state" not in names and any(_key(name) in keys for name in following):
        wanted["next_state"] = following

    def position(role: str, name: str) -> int:
        matches = [column for column, key in enumerate(keys) if key == _key(name)]
        if len(matches) > 1:
            matches = [column for column in matches if texts[column] == name] or matches
        if len(matches) > 1:
            raise ValueError(f"{place}: two columns are called {name!r:.60}")
        if not matches:
            raise ValueError(
                f"{place}: there is no column {name!r:.60} among {reprlib.repr(texts)}; name the one that "
                f"holds the {role} with columns={{{role!r}: ...}}{suggestion(name, texts)}"
            )
        return matches[0]

    found = {
        role: [position(role, name) for name in listed]
        for role, listed in wanted.items()
        if listed and (role in REQUIRED or role in names or any(_key(name) in keys for name in listed))
    }
    if len(found.get("next_state", found["state"])) != len(found["state"]):
        raise ValueError(f"{place}: next_state must have as many columns as state; name them in columns=")
    used = {column for columns in found.values() for column in columns}
    for role, pattern in _LOOK_ALIKES.items():
        for column, key in enumerate(keys):
            if role not in (*found, *names) and column not in used and re.fullmatch(pattern, key):
                raise ValueError(
                    f"{place}: there is no column {role!r}, but there is {texts[column]!r}; pass "
                    f"columns={{{role!r}: {texts[column]!r}}} if it means that, or else {{{role!r}: None}}"
                )
    if "terminated" not in (*found, *names):
        warn_caller(
            f"{place}: there is no column 'terminated', so every episode counts as cut short and none as "
            "ended; if that is right, say so with columns={'terminated': None}"
        )
    return found
