"""Units live at the edges: everything inside vsrx is SI, and counts are plain numbers."""

import re
import unicodedata
from functools import cache
from itertools import product
from typing import Any

from vsrx.base.errors import InputError
from vsrx.base.registry import registry

SPELLINGS = {"mps": "m/s", "fraction": "1", "pct": "percent", "-": "1"}
WORD = re.compile(r"([^\W\d_]+|^-$)")
MOST_WORDS = 6
MEGA = r"\bM[msg]\b"  # nobody measures in megametres: this is mm with a capital


@cache
def _pint() -> Any:
    import pint

    return pint.UnitRegistry()


def spelt(unit: str) -> str:
    """A unit in the words and powers that pint knows."""
    words, text = SPELLINGS | registry().spellings, unicodedata.normalize("NFKC", unit).strip()
    text = re.sub(r"(?<=[^\W\d])(?:\^|\*\*)?(-?\d)(?![\w.])", r"^\1", text.replace("\u2212", "-"))  # m2 s-1
    text = re.sub(r"\u00b7|(?<!\d)\.|\.(?!\d)", " ", text)
    text = re.sub(r"(?:/|\bper\b)\s*(\d[\d.]*)\s*([^\W\d]+)", r"/(\1*\2)", text)  # count/5min
    return WORD.sub(lambda word: words.get(word[0].lower(), word[0]), text)


@cache
def _parse(unit: str) -> Any:
    """One of a unit in base units, or None if it is unknown."""
    text = spelt(unit) or "1"
    # pint evaluates arithmetic, and a tower of powers would never end.
    if not re.fullmatch(r"([^\W\d]|[%/*(). \d]|\^-?\d(?![\d^*]))*", text) or "**" in text:
        return None
    try:
        one = _pint().Quantity(text)
        shifted = _pint().Quantity(0, one.units).to_base_units().magnitude  # as degrees Celsius are
        return None if shifted else one.to_base_units()
    except Exception:  # pint raises many kinds
        return None


@cache
def written(unit: str, like: str) -> str:
    """`unit` with the capitals that it needs to measure what `like` does: KM/H is km/h, and ML/d stays."""
    parts = WORD.split(unit.strip())
    choices = [dict.fromkeys([part, part.lower()]) for part in parts] if len(parts) <= 2 * MOST_WORDS else []
    spellings = sorted(map("".join, product(*choices)), key=lambda text: -sum(map(str.isupper, text)))
    known = [text for text in spellings if choices and _parse(text) is not None and not re.search(MEGA, text)]
    if not known or _parse(like) is None:
        raise InputError(f"unknown unit {like if known else unit!r}")
    sizes = {text: _parse(text).magnitude for text in known if _parse(text).is_compatible_with(_parse(like))}
    if not sizes:
        raise InputError(f"the unit {unit!r} does not measure what {like or 'a plain number'!r} does")
    return [text for text, size in sizes.items() if size == next(iter(sizes.values()))][-1]


def measures(unit: str, like: str) -> bool:
    try:
        written(unit, like)
    except InputError:
        return False
    return True


def counted(unit: str, like: str) -> bool:
    """Whether `unit` is a count where `like` is a rate of counts."""
    return spelt(unit).lower() == "count" and "count" in spelt(like) and measures("count/s", like)


def factor(unit: str, like: str) -> float:
    """What turns a number in `unit` into SI. It must measure the same thing as `like`."""
    return float(_parse(written(unit, like)).magnitude)


def amount(text: str, like: str) -> float:
    """Text such as "100 km/h", in SI. For validators, so it raises ValueError."""
    number, _, unit = text.strip().partition(" ")
    try:
        return float(number) * (factor(unit, like) if unit else 1)
    except InputError as error:
        raise ValueError(str(error)) from None
