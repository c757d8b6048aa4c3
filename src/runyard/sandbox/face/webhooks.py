"""Signed deliveries, one at a time and never retried, so that only a quirk changes their order."""

import asyncio
import hmac
import json
import time
from dataclasses import dataclass, field
from itertools import count
from urllib.parse import urlencode, urlsplit
from uuid import NAMESPACE_URL, uuid5

import httpx2

from runyard.sandbox.face.access import USER, App
from runyard.sandbox.face.bodies import LONG_AGO, Bodies, Json, timestamp
from runyard.sandbox.model import Event, Repo, Scope
from runyard.sandbox.model.outbox import Outbox

ANSWER_WITHIN_S = 10
LOOPBACK = ("127.0.0.1", "localhost", "::1")


@dataclass(slots=True)
class Delivery:
    event: str
    action: str
    subject_id: int  # the job's or the run's
    sent_at: float = 0
    status: int | None = None  # 0 when the target gave no answer; None until then
    guid: str = ""


@dataclass(slots=True, eq=False)
class Hook:
    id: int
    owner: Scope | App | None  # None: the control API's own, which hears of everything
    url: str
    secret: str
    events: list[str]
    active: bool = True
    content_type: str = "json"
    log: list[Delivery] = field(default_factory=list)

    def wants(self, event: str) -> bool:
        return self.active and not {event, "*"}.isdisjoint(self.events)

    def covers(self, repo: Repo) -> bool:
        if isinstance(self.owner, App):
            return self.owner.installation_for(repo) is not None
        return self.owner is None or self.owner in repo.scopes


class Webhooks:
    def __init__(self, bodies: Bodies, outbox: Outbox) -> None:
        self.hooks: list[Hook] = []
        self.log: list[Delivery] = []
        self.forwards: dict[str, str] = {}
        self.ids = count(501)
        self._bodies = bodies
        self._outbox = outbox
        self._queue: asyncio.Queue[tuple[Hook, Delivery, Json]] = asyncio.Queue()

    def of(self, owner: Scope | App | None) -> list[Hook]:
        return [hook for hook in self.hooks if hook.owner is owner]

    def add(self, hook: Hook) -> None:
        self.hooks.append(hook)
        self.resubscribe()
        told = {"id": hook.id, "type": "Repository", "name": "web", "active": True, "events": hook.events}
        told |= {"config": {"content_type": "json"}, "created_at": LONG_AGO, "updated_at": LONG_AGO}
        body = {"zen": "Wait in the queue.", "hook_id": hook.id, "hook": told}
        if hook.active:
            self._post(hook, Delivery("ping", "", 0), 0, body | {"sender": self._bodies.account(USER)})

    def remove(self, hook: Hook) -> None:
        self.hooks.remove(hook)
        self.resubscribe()

    def resubscribe(self) -> None:
        """Call after a hook has changed."""
        self._outbox.job_events = any(hook.wants("workflow_job") for hook in self.hooks)
        self._outbox.run_events = any(hook.wants("workflow_run") for hook in self.hooks)

    def send(self, event: Event) -> None:
        bodies, repo = self._bodies, event.run.repo
        body: Json = {"action": event.action, "repository": bodies.repo(repo), "sender": bodies.account(USER)}
        if repo.in_org:
            body["organization"] = bodies.organization(repo.owner)
        if event.job:
            name, subject = "workflow_job", bodies.job(event.job, event.status)
        else:
            name, subject = "workflow_run", bodies.run(event.run)
            subject |= {"status": event.status, "conclusion": event.conclusion}
            subject |= {"run_attempt": event.attempt, "updated_at": timestamp(event.at)}
            body["workflow"] = bodies.workflow(event.run)
        for hook in self.hooks:
            if hook.wants(name) and hook.covers(repo):
                whole = body | {name: subject}
                if isinstance(hook.owner, App) and (installed := hook.owner.installation_for(repo)):
                    whole["installation"] = {"id": installed.id, "node_id": str(installed.id)}
                self._post(hook, Delivery(name, event.action, subject["id"]), event.delivery, whole)

    async def deliver(self) -> None:
        async with httpx2.AsyncClient(timeout=ANSWER_WITHIN_S, trust_env=False) as client:
            while True:
                hook, delivery, body = await self._queue.get()
                delivery.sent_at = time.time()
                self.log.append(delivery)
                hook.log.append(delivery)
                delivery.status = await self._attempt(client, hook, delivery, body)

    async def _attempt(self, client: httpx2.AsyncClient, hook: Hook, delivery: Delivery, body: Json) -> int:
        url = self.forwards.get(hook.url, hook.url)
        # The code under test chose this address, and it may be a real one.
        if hook.owner is not None and urlsplit(url).hostname not in LOOPBACK:
            return 0
        text, kind = json.dumps(body), "application/json"
        if hook.content_type != "json":
            text, kind = urlencode({"payload": text}), "application/x-www-form-urlencoded"
        content = text.encode()
        headers = {
            "content-type": kind,
            "user-agent": "GitHub-Hookshot/sandbox",
            "x-github-event": delivery.event,
            "x-github-delivery": delivery.guid,
        }
        if hook.secret:
            signature = hmac.new(hook.secret.encode(), content, "sha256").hexdigest()
            headers["x-hub-signature-256"] = f"sha256={signature}"
        try:
            return (await client.post(url, content=content, headers=headers)).status_code
        except (httpx2.HTTPError, httpx2.InvalidURL):
            return 0

    def _post(self, hook: Hook, delivery: Delivery, number: int, body: Json) -> None:
        delivery.guid = str(uuid5(NAMESPACE_URL, f"{self._bodies.api}/{hook.id}/{number}"))
        self._queue.put_nowait((hook, delivery, body))
