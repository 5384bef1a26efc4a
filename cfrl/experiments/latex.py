"""A table of means and confidence intervals, for a paper."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from cfrl.confidence import CONFIDENCE, mean_and_margin

HEADINGS = {
    "rmse": "RMSE",
    "max_error": "largest error",
    "update_size": "last update",
    "value": "value",
    "personal_value": "personal value",
    "optimal_value": "optimal value",
    "returns": "return",
    "best_return": "final return",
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

_WIDEST_COLUMN = 1e4  # the largest mean over the smallest
_MOST_DIGITS = 6

# pdfLaTeX stops at these characters.
_SYMBOLS = (
    "α=alpha β=beta γ=gamma δ=delta ε=varepsilon ϵ=epsilon ζ=zeta η=eta θ=theta κ=kappa λ=lambda μ=mu ν=nu "
    "ξ=xi π=pi ρ=rho σ=sigma τ=tau φ=varphi χ=chi ψ=psi ω=omega Γ=Gamma Δ=Delta Θ=Theta Λ=Lambda Π=Pi "
    "Σ=Sigma Φ=Phi Ψ=Psi Ω=Omega √=surd ∞=infty ≤=leq ≥=geq ≈=approx"
)
_ESCAPES = str.maketrans(
    {letter: f"\\{letter}" for letter in "&%$#_{}"}
    | {letter: f"{{{letter}}}" for letter in "[]*"}  # which the line break before them would take for its own
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "−": "$-$"}
    | {symbol[0]: f"$\\{symbol[2:]}$" for symbol in _SYMBOLS.split()}
)


def escape(text: str) -> str:
    """Return a user's text so that LaTeX prints it, on one line."""
    return "".join(letter if letter.isprintable() else " " for letter in text).translate(_ESCAPES)


def column_cells(rows: Sequence[Sequence[float]]) -> list[str]:
    """Return each row's mean ± its margin, all in one number format, and a count where values are missing.

    The column has one power of ten and one count of decimals. If its means lie too far apart for that, each
    cell is in scientific notation.
    """
    present = [[value for value in values if math.isfinite(value)] for values in rows]
    numbers = [_mean_and_spread(values) for values in present if values]
    sizes = [size for mean, margin in numbers if (size := max(abs(mean), margin))] or [1.0]
    is_scientific = max(sizes) > _WIDEST_COLUMN * min(sizes)
    power = _exponent(max(sizes))
    power = 0 if -3 <= power < 5 else power
    decimals = max((_decimals(mean / 10**power, margin / 10**power) for mean, margin in numbers), default=0)
    decimals = max(0, min(decimals, _MOST_DIGITS - 1 - _exponent(max(sizes) / 10**power)))
    has_margins = any(margin for _, margin in numbers)

    cells = []
    for values, known in zip(rows, present, strict=True):
        if not known:
            cells.append("--")
            continue
        mean, margin = _mean_and_spread(known)
        if is_scientific:
            power, decimals = _exponent(max(abs(mean), margin)), 2
        text = f"{mean / 10**power:.{decimals}f}"
        if has_margins and len(known) > 1:
            text += f" \\pm {margin / 10**power:.{decimals}f}"
            text = f"({text})" if power or is_scientific else text
        if power or is_scientific:
            text += f" \\times 10^{{{power}}}"
        cells.append(f"${text}$" + (f" ({len(known)} of {len(values)})" if len(known) < len(values) else ""))
    return cells


def _mean_and_spread(values: Sequence[float]) -> tuple[float, float]:
    """The margin is 0 for one value, and for values that differ only by rounding."""
    mean, margin = map(float, mean_and_margin(values))
    return mean, margin if margin > 1e-6 * abs(mean) else 0.0


def _decimals(mean: float, margin: float) -> int:
    """Return those that show two digits of the margin and at most five of the mean; or three of the mean."""
    return min(1 - _exponent(margin), 4 - _exponent(mean)) if margin else 2 - _exponent(mean)


def _exponent(number: float) -> int:
    return math.floor(math.log10(abs(number))) if number and math.isfinite(number) else 0


def tabular(labels: Sequence[str], columns: Mapping[tuple[str, str], Sequence[str]], seeds: int) -> str:
    """Return plain LaTeX that needs no package. `columns` has the cells of each (environment, figure)."""
    head = [" & ".join(["", *(HEADINGS.get(figure) or escape(figure) for _, figure in columns)])]
    widths = Counter(environment for environment, _ in columns)
    if len(widths) > 1:
        spans = [
            f"\\multicolumn{{{n}}}{{{'c' if n > 1 else 'r'}}}{{{escape(name)}}}" for name, n in widths.items()
        ]
        head.insert(0, " & ".join(["", *spans]))
    body = [
        " & ".join([escape(label), *cells]) for label, *cells in zip(labels, *columns.values(), strict=True)
    ]
    note = "One seed"
    if seeds > 1:
        note = f"Mean of {seeds} seeds $\\pm$ {100 * CONFIDENCE:.0f}\\% confidence interval"
    return "\n".join(
        [
            f"\\begin{{tabular}}{{l{'r' * len(columns)}}}",
            r"\hline",
            *(line + r" \\" for line in head),
            r"\hline",
            *(line + r" \\" for line in body),
            r"\hline",
            f"\\multicolumn{{{len(columns) + 1}}}{{l}}{{\\footnotesize {note}.}} \\\\",
            "\\end{tabular}\n",
        ]
    )
