"""Which spellings name the same class or category."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

TRUE = {"true", "t", "yes", "y", "on", "wahr", "ja", "vrai", "oui", "verdadero", "sí", "si", "✓"}
FALSE = {"false", "f", "no", "n", "off", "falsch", "nein", "nee", "faux", "non", "falso", "✗"}
GAPS = {"na", "n/a", "#n/a", "<na>", "nan", "none", "null"}
# A spelling is a slip if it has less than this share of the rows of the commonest.
RARE_WORD, RARE_CODE = 0.25, 0.05


def tidy(name: object) -> str:
    """Names that look the same are one class."""
    return unicodedata.normalize("NFC", str(name)).strip()


def fold(text: str) -> str:
    """What is left of a text without letter case, width and runs of spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def bare(name: str) -> str:
    """Folded, without the zeros around a whole number, and empty if pandas takes it for a gap."""
    return "" if (name := fold(name)) in GAPS else re.sub(r"^0*(\d+)(\.0)?$", r"\1", name)


def in_order(names: Iterable[str]) -> list[str]:
    """The distinct names, with numbers by value."""
    return sorted(set(names), key=lambda name: (name.isdecimal() and len(name), name))


def as_known(name: str, known: Collection[str]) -> str:
    """The spelling that a trained model has for `name`, or `name` if it has none."""
    if name in known:
        return name
    alike = [each for each in known if _plain(each) == _plain(name)]
    for words in (TRUE | {"1"}, FALSE | {"0"}):
        if len(known) == 2 and fold(name) in words:
            alike += [each for each in known if fold(each) in words]
    return alike[0] if alike else name


def spellings(counts: Mapping[str, int], case: str | None) -> tuple[dict[str, str], list[str]]:
    """The commonest spelling of each name, and any names whose letter case may have a meaning.

    With a `case` of `keep` or `merge`, none is in doubt. Otherwise codes such as `Aa` and `AA` stay
    apart, while rare slips merge, as does a second way of writing all of the names.
    """
    families = defaultdict(list)
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        families[_plain(name)].append(name)
    usual, unclear = {}, []
    two_ways = len(families) > 1 and all(len(names) > 1 for names in families.values())
    for plain, names in families.items():
        cases = (str.lower, str.upper, str.capitalize, str.title)
        regular = all(any(name == written(name) for written in cases) for name in names)
        is_word = plain in TRUE | FALSE or (len(plain) > 2 and regular and len(families) > 1)
        rare = max(1, (RARE_WORD if is_word else RARE_CODE) * counts[names[0]])
        by_case: dict[str, str] = {}
        for name in names:
            stays = case == "keep" or (case is None and not is_word and counts[name] >= rare)
            cased = " ".join(unicodedata.normalize("NFKC", name).split()).rstrip(".")
            usual[name] = by_case.setdefault(cased, name if stays else names[0])
            in_doubt = case is None and is_word and not two_ways and plain not in TRUE | FALSE
            if in_doubt and by_case[cased] != name and len(by_case) > 1 and counts[name] > rare:
                unclear += [names[0], name]
    return usual, unclear


def _plain(name: str) -> str:
    return fold(name).rstrip(".")
