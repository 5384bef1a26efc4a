"""From a result to its page. The templates have the words, and Jinja2 escapes all that is put in."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from cfrl.algorithms.offline.evidence import Evidence
from cfrl.algorithms.offline.measured.departures import Departures
from cfrl.errors import printable
from cfrl.federation.contributors import Contributors
from cfrl.problems.logs.gain import FEW, Verdict
from cfrl.results.record import baseline_of, library_settings
from cfrl.results.report.changes import changes_since
from cfrl.results.report.departures import compare_with_practice
from cfrl.results.report.listing import count_text, share_text
from cfrl.results.report.pictures import gain_picture, learning_pictures
from cfrl.results.report.value import reported_value
from cfrl.results.result import Result
from cfrl.results.service import LogPolicy
from cfrl.results.summary import method, summary
from cfrl.version import RELEASE
from cfrl.words import counted

_NOT_ESTIMATED = Verdict(reason="this run did not estimate the gain")


def render(result: Result, earlier: Result | None = None) -> str:
    """Return the page, with what has changed since an `earlier` result."""
    changes = None if earlier is None else changes_since(earlier, result)
    from_logs = isinstance(result._policy, LogPolicy)
    config = library_settings(result)
    facts = {
        "result": result,
        "config": config,
        "method": method(result),
        "figures": summary(result),
        "contributors": result._section(Contributors),
        "masked": bool(config.get("secure")),
        "changes": changes,
        "few": FEW,
        "release": RELEASE,
    }
    facts |= _of_logs(result) if from_logs else _of_environment(result)

    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    templates.filters |= {"count": count_text, "share": share_text, "counted": counted, "number": format}
    return templates.get_template("logs.html" if from_logs else "environment.html").render(facts)


def _of_logs(result: Result) -> dict[str, Any]:
    evidence = result._section(Evidence)
    verdict = evidence.verdict if evidence else _NOT_ESTIMATED
    counted_rows = result.coverage or result._section(Departures)
    return {
        "verdict": verdict,
        "own": evidence and evidence.own,
        "picture": gain_picture(evidence.gains()) if evidence and verdict.gain else None,
        "comparison": compare_with_practice(result),
        "dropped": counted_rows.dropped if counted_rows else 0,
    }


def _of_environment(result: Result) -> dict[str, Any]:
    return {
        "reported": reported_value(result),
        "pictures": learning_pictures(result),
        "baseline": baseline_of(result).name,
    }


def _shown(value: object) -> object:
    """Spell out the control characters in a user's text, such as those that reverse what follows."""
    return printable(value) if isinstance(value, str) and not hasattr(value, "__html__") else value
