"""What passes through the stack.

Orders go down through the table, under the name by which AWS knows the instance, which is all that its role
may read. Reports come up through a queue, where AWS itself names the sender. Neither needs an open port.
"""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from runyard.core.hosts import Desired, HostReport, HostSpec

ORDERS_ITEM = "orders"  # in the partition `ROLE_ID:INSTANCE_ID`
READ_ORDERS_EVERY_S = 0.25
RENEW_ORDERS_EVERY_S = 60.0


@dataclass(frozen=True, slots=True)
class Orders:
    """Written when the instance is launched, at each change, and again and again as a sign of life."""

    spec: HostSpec  # so that an instance always offers what the controller's config says of its pool
    desired: Desired
    written_at: float
    protocol: int


@dataclass(frozen=True, slots=True)
class Report:
    """The queue may repeat and reorder these."""

    report: HostReport
    started_at: float  # the agent's process; `serial` counts within it
    serial: int
    reclaim_warned: bool = False


@dataclass(frozen=True, slots=True)
class Webhook:
    """A delivery whose signature was good."""

    event: str
    content_type: str
    body: str = field(repr=False)
    kind: Literal["webhook"] = "webhook"


@dataclass(frozen=True, slots=True)
class Reclaim:
    """EventBridge writes these, for every spot instance of the account."""

    instance_id: str
    kind: Literal["reclaim"] = "reclaim"


@dataclass(frozen=True, slots=True)
class Request:
    """An operator's command to the Lambda, which answers in the table under `id`."""

    id: str
    command: str  # the name of its class
    arguments: dict[str, str | int | bool]
    expires_at: float  # so that a command whose sender gave up is never obeyed later
    kind: Literal["request"] = "request"


Event = Webhook | Reclaim | Request

ORDERS = TypeAdapter(Orders)
REPORT = TypeAdapter(Report)
EVENT: TypeAdapter[Event] = TypeAdapter(Annotated[Event, Field(discriminator="kind")])
