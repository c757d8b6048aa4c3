"""Calendar months in UTC, as AWS bills them."""

_DAY_S = 86_400
_LENGTHS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def month_around(at: float) -> tuple[float, float]:
    """When it began, and when the next begins. Right until 2100, which has no leap day."""
    cycle, day = divmod(int(at // _DAY_S), 4 * 365 + 1)  # from 1970, so the third year of each is leap
    first = 0
    for month in range(48):
        length = _LENGTHS[month % 12] + (month == 25)
        if day < first + length:
            break
        first += length
    began = (cycle * (4 * 365 + 1) + first) * _DAY_S
    return float(began), float(began + length * _DAY_S)
