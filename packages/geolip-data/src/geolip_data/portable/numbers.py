"""Numbers as people write them: with currencies, units, percent signs and either decimal mark."""

import re
import unicodedata
from collections.abc import Collection
from typing import Any, NamedTuple

from geolip_data.core.errors import DataError

NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "nd", "?", "."}
NO_NUMBER |= {"#div/0!", "#value!", "#num!", "#ref!", "#nv", "--", "n.a.", "<na>", "nat"}
NO_NUMBER |= {"unknown", "missing", "tbd", "n.d."}
CODES = "usd|eur|gbp|jpy|chf|cad|aud|nzd|inr|cny|rmb|krw|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|rub"
CODES += "|try|sgd|aed|hkd|twd|thb|idr|myr|php|vnd|ngn|kes|egp|sar|ils|ars|clp|cop|uah|ron|pkr|bdt"
SIGN = "[$¢-¥֏\u060b৲৳৻૱௹฿៛₠-\u20cf]"  # of a currency
CURRENCY = rf"[a-z]{{0,3}}{SIGN}|{CODES}|(?:kr|rs|fr|rp|rm|ksh|tl)\.?|zł|kč|元|円|원"
SAME_UNIT = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "円": "¥", "inr": "₹"}
SCALES = {"k": 1e3, "m": 1e6, "bn": 1e9, "b": 1e9}  # of money, or of a column that has 7.5k
SHARES = {"%", *SCALES}  # units beside which a plain number is unclear
THOUSANDS = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"
LONGEST = 200  # characters
SPELLED = {chr(zero + n): str(n) for zero in (0x660, 0x6F0, 0x966, 0x9E6, 0xE50) for n in range(10)}
SPELLED |= {"−": "-", "–": "-", "’": "'", "∞": "inf", "٫": "."}

_SPELLED = str.maketrans(SPELLED)
_PLAIN = re.compile(r"-?([0-9]+(\.([0-9]{1,2}|[0-9]{4,}))?)")
_WRITTEN = re.compile(
    rf"(\()? ?([-+])? ?({CURRENCY}|r |%)? ?([-+(])? ?"
    r"([0-9][0-9.,' ]*|[.,][0-9]+)(e[-+]?[0-9]+)?\)?"
    r" ?([^0-9()+.,:#-][^0-9()+,:#-]{0,7}[23]?)?(-)?\)?"
)
_AMOUNT = re.compile(rf"({CURRENCY})?(k|m|bn|b)({CURRENCY})?")
_GROUPED = r"([0-9]*|[1-9][0-9]{{0,2}}([{0}' ][0-9]{{2,3}})*[{0}' ][0-9]{{3}})([{1}][0-9]*)?"
_MARKS = [
    (re.compile(_GROUPED.format(grouping, mark)), str.maketrans(mark, ".", f"{grouping}' "))
    for mark, grouping in (".,", ",.")
]


class Written(NamedTuple):
    """One cell. It has no value with a decimal mark that it does not fit."""

    point: float | None = None
    comma: float | None = None
    digits: str | None = None
    unit: str | None = None
    is_gap: bool = False


def read_number(cell: str, scales: bool = False) -> Written:
    """With `scales`, a bare k, m or b multiplies. Otherwise it does so only beside a currency."""
    if plain := _PLAIN.fullmatch(cell):
        return Written(value := float(cell), None if plain[2] else value, plain[1], "")
    text = cell.lower()
    if not text.isascii():
        text = unicodedata.normalize("NFKC", cell).lower().translate(_SPELLED)
    if "-" in text:  # as in 50,- and 50/- and $ -
        text = re.sub(r"([0-9][.,])--?", r"\g<1>00", text, count=1).removesuffix("/-")
        text = "0" if re.fullmatch(rf"{SIGN} *-+|-+ *{SIGN}", text) else text
    if not (parts := len(text) <= LONGEST and _WRITTEN.fullmatch(text)):
        word = float(text) if re.fullmatch("[-+]?inf(inity)?", text) else None
        return Written(word, word, is_gap=text in NO_NUMBER)
    bracket, sign, before, inner, digits, power, after, minus = parts.groups("")
    digits, unit = digits.strip(), (before + after).replace(" ", "")
    factor = -1.0 if bracket or minus or sign == "-" or inner in ("-", "(") else 1.0
    divisor = 100 if unit == "%" else 1
    if (amount := _AMOUNT.fullmatch(unit)) and (scales or amount[1] or amount[3]):
        factor, unit = factor * SCALES[amount[2]], amount[1] or amount[3] or ""
    point, comma = (
        float(digits.translate(bare) + power) * factor / divisor if fits.fullmatch(digits) else None
        for fits, bare in _MARKS
    )
    unit = SAME_UNIT.get(unit, unit)
    is_plural = len(unit) > 2 and unit.isascii() and unit.isalpha()  # as in years
    return Written(point, comma, digits, unit.removesuffix("s") if is_plural else unit)


def counts_thousands(cell: str) -> bool:
    return cell[-1:] in ("k", "K") and cell[-2:-1].isdigit()


def guess_mark(digits: Collection[str], units: Collection[str], separator: str) -> str | None:
    """The decimal mark of cells that each have three digits after their one mark."""
    marked = [each for each in digits if not each.isdigit() and re.search("[.,]", each)]
    has_comma = any("," in each for each in marked)
    hundreds = any(len(each) == 3 and each.isdigit() for each in digits)
    if any(re.fullmatch(CURRENCY, unit) for unit in units):
        is_round = all(each.endswith("0") for each in marked)  # unlike the price of fuel
        is_sure = hundreds or is_round or (has_comma and "€" not in units)
        return ("." if has_comma else ",") if is_sure else None
    if has_comma:
        return "." if hundreds and separator == "," else None
    is_padded = any(each.endswith("0") for each in marked)
    return None if hundreds and is_padded and separator != "," else "."


def unclear_mark(cell: str) -> str:
    return (
        f"the comma or point in {cell} could mark decimals or thousands. Save the column with one "
        "decimal mark, or set data.decimal to `point` or `comma`."
    )


def check_unit(where: object, column: dict[str, Any], unit: str, top: float) -> None:
    """`top` is the largest size of these values, and `column` has the same of training's."""
    known, largest = column.get("unit", unit), column.get("top", top)
    # A sheet holds 7.5% as 0.075, so a bare number fits if it is as small as that.
    bare = top > 3 * largest if known == "%" else unit == "%" and largest > 1.5
    if unit != known and ((unit and known) or bare):
        raise DataError(
            f"{where}: {column['name']} is in {unit or 'plain numbers'}, but training had it "
            f"in {known or 'plain numbers'}. Write it in the same way."
            + " Without its sign, 7.5% is 0.075."
            * ("%" in (unit, known))
        )
