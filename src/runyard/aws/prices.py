"""What a spot instance costs."""

import time
from datetime import UTC, datetime

from runyard.aws.account import AWS_ERRORS, Account

KEPT_FOR_S = 3600.0
ASK_AGAIN_S = 60.0  # after a failure; else a list would ask once for each instance, throttled or not


class SpotPrices:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._known: dict[str, tuple[float, dict[str, float]]] = {}  # by type: until when, and by zone

    def hourly_usd(self, instance_type: str, zone: str) -> float | None:
        """The dearest zone's, where the zone is not known. None if AWS does not say."""
        until, by_zone = self._known.get(instance_type, (0.0, {}))
        if time.time() > until:
            try:
                by_zone, kept_s = self._read(instance_type), KEPT_FOR_S
            except AWS_ERRORS:
                kept_s = ASK_AGAIN_S
            self._known[instance_type] = time.time() + kept_s, by_zone
        return by_zone.get(zone) or max(by_zone.values(), default=None)

    def _read(self, instance_type: str) -> dict[str, float]:
        found = self._account.client("ec2").describe_spot_price_history(
            InstanceTypes=[instance_type], ProductDescriptions=["Linux/UNIX"], StartTime=datetime.now(UTC)
        )
        in_order = sorted(found["SpotPriceHistory"], key=lambda each: each["Timestamp"])
        return {each["AvailabilityZone"]: float(each["SpotPrice"]) for each in in_order}
