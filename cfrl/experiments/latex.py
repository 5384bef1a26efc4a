"""A table of means and confidence intervals, for a paper."""

import math
from collections.abc import Sequence

from cfrl.confidence import CONFIDENCE, mean_and_margin

HEADINGS = {
    "rmse": "RMSE",
    "max_error": "largest error",
    "update_size": "last update",
    "value": "value",
    "optimal_value": "optimal value",
    "returns": "return",
    "best_return": "best greedy return",
    "optimal_share": "optimal share",
    "rounds_run": "rounds",
    "samples_drawn": "samples",
    "uplink_bits": "bits up",
    "downlink_bits": "bits down",
    "total_bits": "total bits",
    "total_saving": "saving",
    "rounds_to_target": "rounds to target",
    "bits_to_target": "bits up to target",
    "total_bits_to_target": "total bits to target",
}

_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}  # which the line break before them would take for its own
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


def escape(text: str) -> str:
    """Return a user's text so that LaTeX prints it, on one line."""
    return "".join(letter if letter.isprintable() else " " for letter in text).translate(_ESCAPES)


def interval(values: Sequence[float]) -> str:
    """Return the mean ± its margin, in the digits that this supports, and a count if values are missing."""
    if not (present := [value for value in values if math.isfinite(value)]):
        return "--"
    mean, margin = map(float, mean_and_margin(present))
    spread = margin > 1e-6 * abs(mean)
    power = _exponent(max(abs(mean), margin if spread else 0))
    power = 0 if -3 <= power < 5 else power
    mean, margin = mean / 10**power, margin / 10**power
    decimals = max(0, min(1 - _exponent(margin), 4 - _exponent(mean)) if spread else 2 - _exponent(mean))
    text = f"{mean:.{decimals}f}" + (f" \\pm {margin:.{decimals}f}" if spread else "")
    if power:
        text = (f"({text})" if spread else text) + f" \\times 10^{{{power}}}"
    return f"${text}$" + (f" ({len(present)} of {len(values)})" if len(present) < len(values) else "")


def _exponent(number: float) -> int:
    return math.floor(math.log10(abs(number))) if number and math.isfinite(number) else 0


def tabular(columns: Sequence[str], rows: Sequence[tuple[str, Sequence[str]]], seeds: int) -> str:
    """Return a row for each label and its cells, in plain LaTeX that needs no package."""
    lines = [" & ".join([escape(label), *cells]) + r" \\" for label, cells in rows]
    note = (
        f"Mean of {seeds} seeds $\\pm$ {100 * CONFIDENCE:.0f}\\% confidence interval"
        if seeds > 1
        else "One seed"
    )
    return "\n".join(
        [
            f"\\begin{{tabular}}{{l{'r' * len(columns)}}}",
            r"\hline",
            " & ".join(["", *(HEADINGS[column] for column in columns)]) + r" \\",
            r"\hline",
            *lines,
            r"\hline",
            f"\\multicolumn{{{len(columns) + 1}}}{{l}}{{\\footnotesize {note}.}} \\\\",
            "\\end{tabular}\n",
        ]
    )
