"""Finding a log's columns among a table's, however their names are spelt."""

import re
import reprlib
from collections.abc import Mapping, Sequence

from cfrl.arguments import check_choice, suggestion
from cfrl.io.column_names import name_key

REQUIRED = ("state", "action", "reward")
LABELLED = ("state", "action", "next_state")  # each may be made up of several columns
ROLES = (*REQUIRED, "next_state", "terminated", "truncated", "episode", "step", "propensity")

# A column with such a name is never taken for the role, but the user is asked before it is passed over.
_LOOK_ALIKES = {
    "next_state": r"next(obs|observations?|states)|(new|to|resulting)state|state(next|after|prime|tp?1)",
    "terminated": r"(is)?(dones?|terminals?|terminations?|terminate|terminateds)",
    "truncated": r"(is)?(timeouts?|truncations?|truncate|truncateds)",
    "episode": r"episodes|(episode|trajectory|traj)(id|no|number|index)|trajectory",
    "step": r"steps|timestep|step(id|no|number|index)",
}

Names = dict[str, list[str]]
Found = dict[str, list[int]]


def check_columns(columns: object) -> Names:
    """Return the names that the user gave for some roles; none for a role that the log is said to lack."""
    if not isinstance(columns, Mapping | None):
        raise TypeError(f"columns must be a dict such as {{'state': 'bed'}}, got {reprlib.repr(columns)}")
    names: Names = {}
    for role, given in (columns or {}).items():
        check_choice("each key of columns", role, ROLES)
        if isinstance(given, list | tuple):
            listed = list(given)
        elif given is None:
            listed = []
        else:
            listed = [given]
        if (not listed and role in REQUIRED) or (len(listed) > 1 and role not in (*LABELLED, "episode")):
            raise ValueError(f"columns[{role!r}] must name one column, got {reprlib.repr(given)}")
        names[role] = list(map(str, listed))
    return names


def resemblance(header: Sequence[str], names: Names) -> int:
    """Count the log's columns in a line that may be its header."""
    wanted = {name_key(name) for role in ROLES for name in names.get(role, [role])}
    return len(wanted & set(map(name_key, header)))


def find_columns(place: str, header: Sequence[object], names: Names) -> Found:
    """Return the positions of the columns of each role that the log has."""
    texts = list(map(str, header))
    keys = list(map(name_key, texts))
    wanted = {role: names.get(role, [role]) for role in ROLES}
    following = [f"next_{name}" for name in wanted["state"]]
    if "next_state" not in names and any(name_key(name) in keys for name in following):
        wanted["next_state"] = following

    def position(role: str, name: str) -> int:
        matches = [column for column, key in enumerate(keys) if key == name_key(name)]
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
        if listed and (role in REQUIRED or role in names or any(name_key(name) in keys for name in listed))
    }
    if len(found.get("next_state", found["state"])) != len(found["state"]):
        raise ValueError(f"{place}: next_state must have as many columns as state; name them in columns=")
    if both := set(found["state"]) & set(found["action"]):
        raise ValueError(
            f"{place}: columns= names {texts[min(both)]!r:.60} for both the state and the action"
        )
    for role, pattern in _LOOK_ALIKES.items():
        for column in unused_columns(len(header), found):
            if role not in (*found, *names) and re.fullmatch(pattern, keys[column]):
                raise ValueError(
                    f"{place}: there is no column {role!r}, but there is {texts[column]!r}; pass "
                    f"columns={{{role!r}: {texts[column]!r}}} if it means that, or else "
                    f"columns={{{role!r}: None}}"
                )
    return found


def unused_columns(width: int, found: Found) -> list[int]:
    """Return the positions of the columns that have no role."""
    used = {column for columns in found.values() for column in columns}
    return [column for column in range(width) if column not in used]
