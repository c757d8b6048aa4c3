from collections.abc import Callable
from dataclasses import dataclass

from runyard.aws.account import AwsError

Tell = Callable[[str], None]


@dataclass(frozen=True, slots=True)
class Dialogue:
    tell: Tell
    agrees: Callable[[str], bool]

    def require(self, question: str, otherwise: str) -> None:
        if not self.agrees(question):
            raise AwsError(f"Nothing was changed. {otherwise}")
