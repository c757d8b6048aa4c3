from dataclasses import dataclass


@dataclass(slots=True)
class Habits:
    pass
