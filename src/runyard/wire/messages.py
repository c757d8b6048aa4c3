"""What crosses the link, as JSON.

A peer ignores fields and kinds of message that it does not know, so adding one needs no new version. Any
other change does, a new member of an enum included. `Hello.protocol` and `Refusal` never change: they are
how two versions find out that they differ.
"""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from pydantic import TypeAdapter, ValidationError

from runyard.core.hosts import Desired, HostReport
from runyard.wire.invitation import Endpoint

PROTOCOL = 1
MAX_MESSAGE_BYTES = 8 * 2**20  # an order with its runner's keys is about 5 kB
MAX_HELLO_BYTES = 4096


class Unreadable(Exception):
    """The peer broke the protocol. The text never quotes the message, which may hold a secret."""


class Ground(StrEnum):
    UNKNOWN = "unknown-invite"
    EXPIRED = "expired-invite"
    USED = "used-invite"
    REVOKED = "revoked"
    WRONG_NAME = "wrong-name"
    WRONG_CERTIFICATE = "wrong-certificate"
    REPLACED = "replaced"
    UPGRADE_AGENT = "upgrade-agent"
    UPGRADE_CONTROLLER = "upgrade-controller"


@dataclass(frozen=True, slots=True)
class Hello:
    protocol: int
    host: str = ""
    invite: str = field(default="", repr=False)
    credential: str = field(default="", repr=False)  # the agent's choice, so a lost answer loses nothing
    process: str = ""  # random; tells an agent that reconnects from a copy of it
    epoch: int = 0  # of the last orders that it took; a controller that is behind must prove its lease


@dataclass(frozen=True, slots=True)
class Welcome:
    """Sent again whenever it changes."""

    addresses: tuple[Endpoint, ...] = ()  # of every controller that may lead
    patience_s: float | None = None  # after so long a silence, another controller may have taken over


@dataclass(frozen=True, slots=True)
class Standby:
    """This controller does not lead now. Another may, and it may itself in a moment."""


@dataclass(frozen=True, slots=True)
class Refusal:
    """Final: the agent does not try again."""

    ground: str  # a `Ground`, or one of a newer peer
    says: str


@dataclass(frozen=True, slots=True)
class Ping:
    pass


Message = Hello | Welcome | Standby | Refusal | Ping | HostReport | Desired

_KINDS: dict[type, str] = {
    Hello: "hello",
    Welcome: "welcome",
    Standby: "standby",
    Refusal: "refusal",
    Ping: "ping",
    HostReport: "report",
    Desired: "desired",
}
_ADAPTERS: dict[str, TypeAdapter[Any]] = {kind: TypeAdapter(shape) for shape, kind in _KINDS.items()}

_REJOIN = "Run `runyard host invite {host}` on the controller, and `runyard agent --join` here with that."
_SAYS = {
    Ground.UNKNOWN: f"The controller does not know this join string. {_REJOIN}",
    Ground.EXPIRED: f"This join string has expired. {_REJOIN}",
    Ground.USED: f"This join string has been used, by another machine or state_dir. {_REJOIN}",
    Ground.REVOKED: f"This join string is revoked: {{host}} was removed or invited again. {_REJOIN}",
    Ground.WRONG_NAME: "This agent may not report as {host}. Invite it under a name of its own.",
    Ground.WRONG_CERTIFICATE: (
        "What answers at the controller's address lacks the certificate that the join string names, so it "
        f"was sent nothing. If the controller has a new state_dir, join again. {_REJOIN}"
    ),
    Ground.REPLACED: (
        "Another agent has connected as {host} with this one's credential, as one on a copied disk would. "
        "Invite each machine under a name of its own."
    ),
    Ground.UPGRADE_AGENT: "This agent is too old for the controller. Upgrade runyard on {host}.",
    Ground.UPGRADE_CONTROLLER: "The controller is too old for this agent. Upgrade runyard on the controller.",
}


class NotLeading(ConnectionError):
    def __init__(self) -> None:
        super().__init__("that controller does not lead")


class Refused(Exception):
    def __init__(self, refusal: Refusal) -> None:
        super().__init__(f"{refusal.says} [{refusal.ground}]")
        self.refusal = refusal


def refusal(ground: Ground, host: str) -> Refusal:
    return Refusal(ground, _SAYS[ground].format(host=host or "this host"))


def encode(message: Message) -> bytes:
    kind = _KINDS[type(message)]
    body = json.dumps(_ADAPTERS[kind].dump_python(message, mode="json"), ensure_ascii=False)
    return f"{kind} {body}".encode(errors="replace")  # a name from the file system may not be UTF-8


def decode(frame: bytes) -> Message | None:
    """None for a kind that this version does not know."""
    kind, _, body = frame.partition(b" ")
    adapter = _ADAPTERS.get(kind.decode(errors="replace"))
    try:
        return adapter.validate_json(body) if adapter else None
    except ValidationError as error:
        place = ".".join(map(str, (kind.decode(), *error.errors()[0]["loc"])))
        raise Unreadable(f"cannot read {place}; run the same version of runyard on both sides") from None
