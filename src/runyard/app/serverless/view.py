"""The present state of a fleet whose controller is the Lambda, read with the user's own AWS credentials."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from pydantic import ValidationError

from runyard.app.serverless import published
from runyard.aws.account import AWS_ERRORS, Account, AwsError
from runyard.aws.deployment import load_deployment
from runyard.aws.lease import wake_controller
from runyard.aws.letters import EVENT
from runyard.aws.queues import Queue
from runyard.aws.table import Table
from runyard.config.settings import Settings
from runyard.core.commands import Command, Reply
from runyard.core.journal import Saved
from runyard.core.reasons import Health, Reason
from runyard.core.step import restore
from runyard.insight.jobs import JobView, matching
from runyard.insight.state import MOST_WAITING_LISTED, ProblemView, State, VerdictView, fleet_state
from runyard.insight.wording import HEADLINES, Explanation, explain
from runyard.threads import aside

SNAPSHOT_KEPT_S = 1.0  # a page asks for several things at once
LOOK_FOR_REPLY_EVERY_S = 0.25
SUBJECT = "the controller Lambda"


class StackView:
    """`command` raises `AwsError`. `look` gives its trouble as a problem of the fleet."""

    def __init__(self, settings: Settings, account: Account) -> None:
        self.settings = settings
        self.account = account
        self._table = Table(account)
        self._snapshot = self._nothing_yet()
        self._trouble: Explanation | None = None
        self._read_at = 0.0

    async def look(self, listed: int = MOST_WAITING_LISTED) -> State:
        state = (await self._newest()).state
        state = replace(state, waiting=state.waiting[:listed])
        if self._trouble is None:
            return replace(state, now=max(state.now, time.time()))
        verdict = VerdictView(Health.UNKNOWN, HEADLINES[Health.UNKNOWN], SUBJECT)
        return replace(
            state, verdict=verdict, problems=[ProblemView(SUBJECT, self._trouble), *state.problems]
        )

    async def live_jobs(self, text: str) -> tuple[list[JobView], int]:
        snapshot = await self._newest()
        found = matching(snapshot.jobs, text) if text else snapshot.state.waiting
        total = len(found) if text else snapshot.state.waiting_total
        if self._trouble is not None:
            if not text and not found:  # "No job is waiting" would be a guess
                raise AwsError(f"{self._trouble.says} ({self._trouble.evidence}). {self._trouble.fix}.")
            found = [replace(job, why=self._trouble) if job.why else job for job in found]
        return found[:MOST_WAITING_LISTED], total

    async def command(self, command: Command) -> Reply:
        if not isinstance(command, published.Relayed):
            return Reply(False, ("This fleet has only pools, since its controller is a Lambda.",))
        request = published.request_for(command)
        with explained():
            events = Queue(self.account, self.account.names.events_queue)
            await aside(events.send, EVENT.dump_json(request).decode())
            with suppress(*AWS_ERRORS):  # the schedule will find it
                await aside(wake_controller, self.account)
            while (reply := await aside(published.read_reply, self._table, request)) is None:
                if time.time() > request.expires_at + SNAPSHOT_KEPT_S * 5:
                    return Reply(False, (f"The Lambda has not answered. {self._where_to_look()}.",))
                await asyncio.sleep(LOOK_FOR_REPLY_EVERY_S)
        self._read_at = 0
        return reply

    async def _newest(self) -> published.Snapshot:
        if time.time() < self._read_at + SNAPSHOT_KEPT_S:
            return self._snapshot
        try:
            with explained():
                found = await aside(published.read_snapshot, self._table)
        except AwsError as error:
            self._trouble = explain(Reason.CLOUD_ERROR, str(error))
        else:
            self._snapshot = found or self._snapshot
            self._trouble = self._lateness(found)
        self._read_at = time.time()
        return self._snapshot

    def _lateness(self, found: published.Snapshot | None) -> Explanation | None:
        if found and time.time() < found.stale_at:
            return None
        says, evidence = "The Lambda has not reported yet", "no run has finished"
        if found:
            says = "This is out of date, since the Lambda is not running on its schedule"
            evidence = f"last run {(time.time() - found.state.now) / 60:.0f} min ago"
        return replace(explain(Reason.CLOUD_ERROR, evidence), says=says, fix=self._where_to_look())

    def _where_to_look(self) -> str:
        function = self.account.names.controller_function
        return f"Just after a deploy, wait a minute; else read CloudWatch's log of {function}"

    def _nothing_yet(self) -> published.Snapshot:
        now = time.time()
        fleet = restore(Saved("", 0, (), {}), self.settings.policy, now)
        return published.Snapshot(fleet_state(fleet, now, None), [], 0)


def lambda_account(settings: Settings) -> Account:
    """Raises `AwsError`."""
    account = Account(settings.aws.stack, settings.aws.region)
    if not load_deployment(account).serverless:
        raise AwsError(
            f'The stack {settings.aws.stack} was deployed with aws.controller = "local". '
            "Run `runyard aws deploy` to make the Lambda its controller."
        )
    return account


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except AWS_ERRORS as error:
        raise AwsError(f"Cannot reach the stack: {error}") from error
    except ValidationError:
        raise AwsError("The stack has another version of runyard. Run `runyard aws deploy`.") from None
