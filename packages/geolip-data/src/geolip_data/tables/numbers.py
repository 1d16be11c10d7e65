"""Numbers as people write them: with currencies, units, percent signs and either decimal mark."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

NO_NUMBER = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "nd", "?", "."}
NO_NUMBER |= {"#div/0!", "#value!", "#num!", "#ref!", "#nv", "--", "n.a.", "<na>", "nat"}
NO_NUMBER |= {"unknown", "missing", "tbd", "n.d."}
CODES = "usd|eur|gbp|jpy|chf|cad|aud|nzd|inr|cny|rmb|krw|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|rub"
CODES += "|try|sgd|aed|hkd|twd|thb|idr|myr|php|vnd|ngn|kes|egp|sar|ils|ars|clp|cop|uah|ron|pkr|bdt"
CURRENCY = rf"[a-z]{{0,3}}\p{{Sc}}|{CODES}|(?:kr|rs|fr|rp|rm|ksh|tl)\.?|zł|kč|元|円|원"
SAME_UNIT = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "円": "¥", "inr": "₹"}
SCALES = {"k": 1e3, "m": 1e6, "bn": 1e9, "b": 1e9}  # of money, or of a column that has 7.5k
WRITTEN = (
    rf"^(?P<open>\()? ?(?P<sign>[-+])? ?(?P<before>{CURRENCY}|r |%)? ?(?P<inner>[-+(])? ?"
    r"(?P<digits>[0-9][0-9.,' ]*|[.,][0-9]+)(?P<power>e[-+]?[0-9]+)?\)?"
    r" ?(?P<after>[^0-9()+.,:#-][^0-9()+,:#-]{0,7}[23]?)?(?P<minus>-)?\)?$"
)
GROUPED = r"^([0-9]*|[1-9][0-9]{{0,2}}([{0}' ][0-9]{{2,3}})*[{0}' ][0-9]{{3}})([{1}][0-9]*)?$"
THOUSANDS = r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"
SPELLED = {chr(zero + n): str(n) for zero in (0x660, 0x6F0, 0x966, 0x9E6, 0xE50) for n in range(10)}
SPELLED |= {"−": "-", "–": "-", "’": "'", "∞": "inf", "٫": "."}


@dataclass(frozen=True)
class Numbers:
    """A column's values, with NaN for a gap and for a cell that is `wrong`."""

    values: np.ndarray
    wrong: np.ndarray
    mark: str | None = None
    """The decimal mark, if the cells show it."""
    unclear: int | None = None
    """A row whose comma or point could mark either decimals or thousands."""
    units: tuple[str, ...] = ()


def is_number(cell: str) -> bool:
    """A quick test of one cell. It passes all that `parse_numbers` reads, but for words."""
    return bool(re.fullmatch(r"[^\w]{0,3}\d[\d.,'’\s]*([eE][-+]?\d+)?[^\w]{0,3}", cell))


def parse_numbers(cells: pl.Series, likely: str | None = None, separator: str = "") -> Numbers:
    """`likely` is the decimal mark of cells that do not show it, such as `1,250`."""
    plain = cells.cast(pl.Float64, strict=False)
    pointed = cells.filter(plain.is_not_null() & cells.str.contains(".", literal=True))
    shows_point = not all(some.str.contains(THOUSANDS).all() for some in (pointed[:100], pointed))
    are_gaps = cells.filter(plain.is_null()).unique().str.to_lowercase().is_in(NO_NUMBER).all()
    if are_gaps and (shows_point or pointed.is_empty()):
        return Numbers(plain.to_numpy(), np.zeros(len(cells), bool), "." if shows_point else None)

    found = _either_way(cells)
    point, comma, unit = found["."], found[","], found["unit"]
    only = {".": point.is_not_null() & comma.is_null(), ",": comma.is_not_null() & point.is_null()}
    shown = [mark for mark, rows in only.items() if rows.any()]
    units = sorted(set(unit.drop_nulls().unique()) - {""})
    mark = shown[0] if shown else likely or _guess(found["digits"], units, separator)
    unclear = only[","] if shown[1:] else (point != comma).fill_null(False) & (mark is None)
    values = found[mark or "."]
    if {"%", *SCALES} & set(units) and ((unit == "") & (values != 0)).any():
        units.append("plain numbers")
    wrong = (values.is_null() & ~found["gap"]).to_numpy()
    row = unclear.arg_max() if unclear.any() else None
    return Numbers(values.to_numpy(), wrong, mark if shown else None, row, tuple(units))


def _either_way(cells: pl.Series) -> pl.DataFrame:
    """Each cell's value with `.` and with `,` as the decimal mark, its `digits` and its `unit`."""
    text, col = pl.col("cell").str.normalize("NFKC").str.to_lowercase(), pl.col
    text = text.str.replace_many(SPELLED).str.replace(r"([0-9][.,])--?", "${1}00")  # as in 50,-
    text = text.str.strip_suffix("/-").str.replace(r"^(\p{Sc} *-+|-+ *\p{Sc})$", "0")
    parts = cells.unique().to_frame("cell").lazy().with_columns(text=text)
    parts = parts.with_columns(col("text").str.extract_groups(WRITTEN).struct.unnest())
    unit = pl.concat_str("before", "after", ignore_nulls=True).str.replace_all(" ", "")
    amount = unit.str.extract_groups(rf"^(?P<a>{CURRENCY})?(?P<scale>k|m|bn|b)(?P<b>{CURRENCY})?$")
    parts = parts.with_columns(amount.struct.unnest(), unit=unit)
    signs = pl.concat_str("open", "sign", "inner", "minus", ignore_nulls=True)
    money, digits = pl.coalesce("a", "b"), col("digits").str.strip_chars()
    has_thousands = col("text").str.contains(r"\dk$").any()
    is_scaled = col("scale").is_not_null() & (money.is_not_null() | has_thousands)
    scale = pl.when(is_scaled).then(col("scale").replace_strict(SCALES, default=1.0))
    factor = scale.fill_null(1.0) * (1 - 2 * signs.str.contains("[-(]"))

    def value(mark: str, grouping: str) -> pl.Expr:
        fits = digits.str.contains(GROUPED.format(grouping, mark))
        bare = digits.str.replace_all(f"[{grouping}' ]", "").str.replace(",", ".")
        number = (bare + col("power").fill_null("")).cast(pl.Float64, strict=False) * factor
        number = number / pl.when(col("unit") == "%").then(100).otherwise(1)
        word = pl.when(digits.is_null()).then(col("text").cast(pl.Float64, strict=False))  # inf
        return pl.when(fits).then(number).otherwise(word).fill_nan(None).alias(mark)

    unit = pl.when(is_scaled).then(money.fill_null("")).otherwise(col("unit")).replace(SAME_UNIT)
    unit = pl.when(digits.is_not_null()).then(unit.str.replace(r"^([a-z]{2,})s$", "$1"))  # years
    gap = col("text").is_in(NO_NUMBER)
    found = parts.select("cell", digits, value(".", ","), value(",", "."), unit=unit, gap=gap)
    rows = cells.to_frame("cell").lazy()
    return rows.join(found, "cell", "left", maintain_order="left").collect()


def _guess(digits: pl.Series, units: list[str], separator: str) -> str | None:
    """The decimal mark of cells that each have three digits after their one mark."""
    marked, has_comma = digits.str.contains("[.,]"), digits.str.contains(",").any()
    hundreds = (~marked & (digits.str.len_chars() == 3)).any()
    if pl.Series(units, dtype=pl.String).str.contains(f"^({CURRENCY})$").any():
        is_round = digits.filter(marked).str.ends_with("0").all()  # unlike the price of fuel
        is_sure = hundreds or is_round or (has_comma and "€" not in units)
        return ("." if has_comma else ",") if is_sure else None
    if has_comma:
        return "." if hundreds and separator == "," else None
    is_padded = digits.filter(marked).str.ends_with("0").any()
    return None if hundreds and is_padded and separator != "," else "."
