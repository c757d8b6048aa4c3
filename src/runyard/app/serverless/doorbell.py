"""A delivery from GitHub at the stack's URL: proved, sifted, stored, and only then acknowledged."""

import base64
import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

from runyard.app.serverless.roster import read_roster
from runyard.aws.account import AWS_ERRORS, STACK_ERRORS, Account
from runyard.aws.deployment import load_deployment
from runyard.aws.lease import lease_holder, wake_controller
from runyard.aws.queues import Queue
from runyard.aws.stack.secrets import WEBHOOK, read_secret
from runyard.aws.table import Table
from runyard.github.signature import signed

KNOWN_FOR_S = 60.0  # so that strangers who knock cost no call to AWS
MOST_BYTES = 256 * 1024  # of a queue's message; a job's or a run's event is some tens of kB

Answer = tuple[HTTPStatus, str]


@dataclass(frozen=True, slots=True)
class _Known:
    until: float
    secret: bytes = field(repr=False)
    serverless: bool
    offers: list[frozenset[str]]  # each pool's labels


class Doorbell:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._queue = Queue(account, account.names.events_queue)
        self._known: _Known | None = None

    def ring(self, request: Mapping[str, Any]) -> Answer:
        try:
            status, says = self._answer(request)
        except STACK_ERRORS as error:
            _log("delivery lost", evidence=str(error))
            return HTTPStatus.SERVICE_UNAVAILABLE, "It could not be stored. The next sweep will find the job."
        _log("delivery", status=status, says=says)
        return status, says

    def _answer(self, request: Mapping[str, Any]) -> Answer:
        headers, text = request.get("headers") or {}, request.get("body") or ""
        body = base64.b64decode(text) if request.get("isBase64Encoded") else text.encode(errors="replace")
        known = self._know()
        if not (known.secret and signed(known.secret, body, headers.get("x-hub-signature-256"))):
            return (
                HTTPStatus.UNAUTHORIZED,
                "The signature is missing, or was not made with the stack's secret.",
            )
        event = headers.get("x-github-event", "")
        if event not in ("workflow_job", "workflow_run") or (
            known.serverless and self._is_idle_talk(event, body)
        ):
            return HTTPStatus.ACCEPTED, "Ignored: it is not about a job that a pool could run."
        # By hand, in ASCII: SQS refuses some characters that a job's name may have.
        content_type, text = headers.get("content-type", ""), body.decode(errors="replace")
        letter = json.dumps({"kind": "webhook", "event": event, "content_type": content_type, "body": text})
        if len(letter) > MOST_BYTES:
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "It is too large. The next sweep will find the job."
        self._queue.send(letter)
        try:
            if known.serverless:
                wake_controller(self._account)
        except AWS_ERRORS as error:
            _log("controller not woken", says="The schedule will do it", evidence=str(error))
        return HTTPStatus.ACCEPTED, "Stored."

    def _is_idle_talk(self, event: str, body: bytes) -> bool:
        """What cannot be read here is left to the controller."""
        try:
            subject = json.loads(body)[event]
            if event == "workflow_job":
                labels = {label.lower() for label in subject["labels"]}
                return not (labels and any(labels <= offer for offer in self._know().offers))
            if subject["status"] != "completed":
                return True
        except (ValueError, LookupError, TypeError, AttributeError):
            return False
        return lease_holder(self._account) is None and not read_roster(Table(self._account)).awaits_run

    def _know(self) -> _Known:
        if self._known is None or time.time() > self._known.until:
            deployment, secret = load_deployment(self._account), read_secret(self._account, WEBHOOK) or ""
            offers = [*map(frozenset, deployment.offers)]
            self._known = _Known(time.time() + KNOWN_FOR_S, secret.encode(), deployment.serverless, offers)
        return self._known


def _log(event: str, **fields: object) -> None:
    print(json.dumps({"event": event, **fields}), flush=True)
