"""Optional dependencies."""

from importlib.util import find_spec


def require_extra(extra: str, *modules: str) -> None:
    """Raise an ImportError with the install command, unless all `modules` are there."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise ImportError(
            f"this needs {', '.join(missing)}, from the {extra!r} extra: "
            f'run pip install ".[{extra}]" in your clone of CompFedRL'
        )
