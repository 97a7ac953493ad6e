"""Counts and sizes, as people write and read them."""

import re
from decimal import Decimal

KIB, MIB, GIB = 2**10, 2**20, 2**30

_QUANTITY = re.compile(r"(\d+(?:\.\d+)?(?:e\+?\d{1,2})?) ?([a-z]*)")
_COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_SIZE_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12} | {
    "kib": KIB,
    "mib": MIB,
    "gib": GIB,
    "tib": 2**40,
}


def parse_count(value: object) -> int:
    count = _quantity(value, _COUNT_UNITS)
    if count is None or count != int(count):
        raise ValueError("should be a whole number such as 1_000_000, 1e6 or 1M")
    return int(count)


def parse_size(value: object) -> int:
    size = _quantity(value, _SIZE_UNITS)
    if size is None:
        raise ValueError("should be a size such as 500MB or 4GiB")
    return int(size)


def _quantity(value: object, units: dict[str, int]) -> Decimal | None:
    found = _QUANTITY.fullmatch(str(value).strip().lower().replace("_", ""))
    return Decimal(found[1]) * units[found[2]] if found and found[2] in units else None


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_count(count: float) -> str:
    return _scaled(count, ("", "K", "M", "B", "T"))


def format_size(size: float) -> str:
    return _scaled(size, (" B", " kB", " MB", " GB", " TB"))


def _scaled(value: float, units: tuple[str, ...]) -> str:
    step = 0
    while abs(value) >= 999.5 and step < len(units) - 1:
        value, step = value / 1000, step + 1
    return f"{value:.{1 if step else 0}f}{units[step]}"
