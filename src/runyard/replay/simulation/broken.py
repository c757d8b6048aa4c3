class Broken(AssertionError):
    """A promise's message begins with its number, or its topic."""


def require(holds: object, promise: str, *evidence: object) -> None:
    if not holds:
        raise Broken(f"{promise}: {evidence}")
