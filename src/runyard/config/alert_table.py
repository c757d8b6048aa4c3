"""The [alerts] table."""

from dataclasses import replace
from typing import Annotated

from pydantic import BeforeValidator, Field, PlainValidator

from runyard.config.fields import FilePath, Seconds, Table
from runyard.config.settings import AlertKind, AlertSettings

_DEFAULTS = AlertSettings()


def _kind(written: object) -> AlertKind:
    if written not in list(AlertKind):
        raise ValueError(f"is not an alert; choose from {', '.join(AlertKind)}")
    return AlertKind(str(written))


def _no_url(written: object) -> object:
    if "://" in str(written):
        raise ValueError("must name a file that holds the URLs, one to a line, since they are secrets")
    return written


class AlertsTable(Table):
    urls_file: Annotated[FilePath, BeforeValidator(_no_url)] | None = Field(
        default=None,
        description="A file of Apprise URLs, one to a line. Without it, alerts are only shown and logged.",
    )
    off: list[Annotated[AlertKind, PlainValidator(_kind)]] = Field(
        default=[], description='Alerts never to raise, such as `["host-down"]`.'
    )
    queue_stuck_s: Seconds = Field(
        default=_DEFAULTS.queue_stuck_s, description="The queue is stuck once a job has waited this long."
    )
    host_down_s: Seconds = Field(
        default=_DEFAULTS.host_down_s, description="How long a host may be out of touch."
    )
    dead_service_s: Seconds = Field(
        default=_DEFAULTS.dead_service_s, description="How long a standing runner may be dead."
    )
    disk_low_gb: float = Field(
        default=_DEFAULTS.disk_low_gb,
        ge=0,
        description="A host's disk is low under this, or under its floor.",
    )
    api_left_percent: float = Field(
        default=_DEFAULTS.api_left_percent,
        ge=0,
        le=100,
        description="The API budget is low with less than this of the hour's quota left.",
    )
    runner_notice_days: float = Field(
        default=_DEFAULTS.runner_notice_days,
        ge=0,
        le=365,
        description="How long before GitHub retires a runner version in use to say so.",
    )
    pool_spent_percent: float = Field(
        default=_DEFAULTS.pool_spent_percent,
        ge=0,
        le=100,
        description="A pool is nearing its monthly budget once it has spent this much of it.",
    )
    clear_after_s: Seconds = Field(
        default=_DEFAULTS.clear_after_s, description="An alert closes once its cause has been gone this long."
    )


def alert_settings(table: AlertsTable) -> AlertSettings:
    return replace(AlertSettings(**dict(table)), off=frozenset(table.off))
