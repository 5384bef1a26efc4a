"""Units of power and energy, as headers, titles and cells spell them."""

import re

from cfrl.io.table import NUMBER

_UNIT = re.compile(
    r"(?<![a-z])(?P<prefix>k ?|kilo[ -]?|m|mega[ -]?)?(?P<watt>w(?:atts?)?)"
    r"(?P<hour>[ ·⋅.*_-]?(?:hs?|hrs?|hours?|stunden?|heures?|horas?|uur|(?<=kw)u))?"
    r"(?![a-z])(?P<rate> ?/ ?(?:h|hr|hour)(?![a-z]))?",
    re.IGNORECASE,
)
_PER = re.compile(r"(/|\bper|\bpro|\bpar) ?$", re.IGNORECASE)  # a price or an emission factor
_DIVIDED = re.compile(r" ?(/|per) ?(m[2²^]|kwp|d\b|day|year|a\b)", re.IGNORECASE)  # irradiance, or a yield
# People write "kW/h" both for kWh and for the mean kW of an hour.
_HOURLY = r"(?:k|kilo|m|mega)?w(?:atts?)? ?/ ?(?:h|hr|hour)"
_UNCLEAR = re.compile(rf"(?<![A-Za-z])((?i:[km]?varh?|[km]?vah|{_HOURLY})|[kMG]J|m[wW]h?)(?![A-Za-z])")
_OTHER_UNIT = re.compile(r"[(\[] ?([km]?[AV]|Hz|°?[CF]|%|m[3³]|(?i:amps?|volts?|therms?|ccf)) ?[)\]]")
# "Tariff" alone is no reading, but "Low tariff" may be one.
_OTHER_QUANTITY = re.compile(
    r"[€$£]|\b(cost|price|gas|water|temp|volt|amp|reactive|apparent|factor|co2|id|eur|usd|gbp)"
    r"(s|age|erature|eres?)?\b|^(current|rate|tariff|status|quality|flags?|interval|period|row|no\.?|#)$",
    re.IGNORECASE,
)
_DESPITE_A_UNIT = re.compile(r"[€$£]|\b(gas|cost|price|pence|cent|co2|eur|usd|gbp)s?\b", re.IGNORECASE)
_CYRILLIC = {"кВт": "kW", "МВт": "MW", "Вт": "W"}
_WITH_UNIT = re.compile(rf"(?P<number>{NUMBER.pattern}) ?(?P<unit>[kmw][a-z ·-]{{0,14}})", re.IGNORECASE)
_AMOUNT = re.compile(r"(?<![\w./:-])\d{1,3}([.,]\d+)? ?[km]?wh?\b", re.IGNORECASE)
_SUMMARY = re.compile(
    r"total|sum\b|peak|max|install|capacity|size|rated|nominal|average|mean|contra[ct]|subscri|limit",
    re.IGNORECASE,
)


def words(text: str) -> str:
    """Return "energyKwh" as "energy Kwh", and "interval_end" as "interval end"."""
    text = re.sub(r"([кМ]?Вт)([ ·⋅.*-]?ч)?\b", lambda m: _CYRILLIC[m[1]] + ("h" if m[2] else ""), text)
    text = re.sub(r"(?i)(?<=[a-z])(?=kwh)", " ", text)
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])(?<![Kk]ilo)(?!(?<=k)W)|(?<=[a-z]{2})(?=kW)", " ", text)
    return " ".join(text.replace("_", " ").split())


def units_in(text: str, header: bool = False) -> set[str]:
    """Return the units that text names. Outside a header, a lone W may be a direction or an initial."""
    text, found = words(text), set()
    for match in _UNIT.finditer(text):
        before, after = text[: match.start()], text[match.end() :]
        prefix = (match["prefix"] or "").lower()
        if _PER.search(before) and not (header and re.fullmatch(r"(P|E|Power|Energy) ?/ ?", before)):
            continue
        if _DIVIDED.match(after) or (prefix == "m" and match["prefix"] != "M"):
            continue
        if match[0].lower() == "w" and (after[:1] in ("/", "-") or re.match(r"\d", after)):
            continue
        if match[0].lower() == "w" and not header and _is_no_watt(before, after):
            continue
        if header and match["rate"] and not match["hour"]:
            continue
        energy = match["hour"] and not match["rate"]
        found.add({"": "", "k": "k", "m": "M"}[prefix[:1]] + ("Wh" if energy else "W"))
    return found


def _is_no_watt(before: str, after: str) -> bool:
    said = re.search(r"(\bin|\bis|\ben|\bunits?|[:=(\[]) ?$", before, re.IGNORECASE)
    return not said and bool(re.search(r"[\d°] ?$", before) or re.match(r"\.? ?[A-Za-z]", after))


def unclear_unit(text: str) -> str | None:
    """Return a unit in a header that resembles one of real power or energy, such as kVAh or kW/h."""
    found = _UNCLEAR.search(words(text))
    return found[0] if found else None


def other_quantity(text: str, *, units_only: bool = False) -> str | None:
    """Return the unit or the word by which a header says that its column is no electric power or energy."""
    if units_in(text, header=True):
        return found[0] if not units_only and (found := _DESPITE_A_UNIT.search(words(text))) else None
    if unit := _OTHER_UNIT.search(text):
        return unit[1]
    word = None if units_only else _OTHER_QUANTITY.search(words(text))
    return word[0] if word else None


def split_unit(cell: str) -> tuple[str, str]:
    """Return "0.25" and "kWh" for "0.25 kWh", and any other cell with no unit."""
    found = _WITH_UNIT.fullmatch(cell)
    units = units_in(found["unit"], header=True) if found else set()
    return (found["number"], units.pop()) if found and units else (cell, "")


def is_figure(cells: list[str]) -> bool:
    """Tell a title such as "Installed,12 kW", which says nothing of the readings, from "Energy in kWh"."""
    line = " ".join(cells)
    has_number = re.search(r"(?<![\w.-])[\d.,]+ ?([km]?w|$)", line, re.IGNORECASE)
    if _SUMMARY.search(line) and has_number:
        return True
    return any(split_unit(cell)[1] or _AMOUNT.search(cell) for cell in cells)
