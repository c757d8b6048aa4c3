"""Runs the checks side by side. One that fails or hangs costs only its own findings."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

from runyard.app.doctor import at_github, browsers, launcher, machine, services, store, tools
from runyard.app.doctor.findings import Finding, Level, explained
from runyard.app.doctor.visit import Visit, runs_jobs
from runyard.app.service.places import Configs
from runyard.config.extras import how_to_get
from runyard.config.settings import Settings
from runyard.github.client import GitHub
from runyard.github.credentials import Credential, CredentialError, find_credential
from runyard.github.errors import GitHubError
from runyard.host.errors import HostError
from runyard.insight.state import State
from runyard.insight.wording import explain_problem
from runyard.threads import aside

Look = Callable[[], Awaitable[State | None]]

CHECK_WITHIN_S = 25.0
ORDER = (
    "credentials",
    "webhook",
    "clock",
    "runner",
    "launcher",
    "disk",
    "hooks",
    "services",
    "tools",
    "browsers",
    "store",
    "stack",
    "fleet",
)
_ON_A_HOST = {
    "runner": machine.runner,
    "launcher": launcher.launcher,
    "disk": machine.disk,
    "hooks": machine.hooks,
    "tools": tools.usual,
    "browsers": browsers.caches,
}


class Unanswered(Exception):
    """The controller may be running, but could not be asked. The message ends with the fix."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    worst: Level
    findings: list[Finding]


async def examine(configs: Configs, look: Look) -> Diagnosis:
    """`look` gives the fleet's state, or None if no controller runs."""
    exam = _Exam(Visit(configs, None))
    await exam.run(look)
    findings = sorted(set(exam.findings), key=lambda f: (ORDER.index(f.check), -f.level.rank, f.says))
    return Diagnosis(max((f.level for f in findings), key=lambda level: level.rank), findings)


class _Exam:
    def __init__(self, visit: Visit) -> None:
        self.findings: list[Finding] = []
        self._visit = visit
        self._github: GitHub | None = None

    async def run(self, look: Look) -> None:
        await self._check("fleet", self._fleet(look))
        visit = self._visit
        blocking = {"services": services.services, "credentials": machine.secrets}
        blocking |= _ON_A_HOST if runs_jobs(visit.configs) else {}
        blocking |= {"stack": _stack} if visit.settings.aws.pools else {}
        blocking |= (
            {"store": store.store} if visit.settings.store_url and visit.configs.has_controller else {}
        )
        await asyncio.gather(
            *(self._check(name, _blocking(partial(check, visit))) for name, check in blocking.items()),
            self._check("clock", at_github.clock(visit)),
            self._with_github(),
        )

    async def _fleet(self, look: Look) -> AsyncIterator[Finding]:
        if self._visit.configs.has_controller and (state := await look()):
            self._visit = replace(self._visit, state=state)
            for finding in services.fleet(state):
                yield finding

    async def _with_github(self) -> None:
        visit = self._visit
        async with AsyncExitStack() as stack:
            await self._check("credentials", self._credentials(stack))
            checks = {"tools": tools.for_workflows(visit, self._github)} if runs_jobs(visit.configs) else {}
            if github := self._github:
                checks["webhook"] = at_github.webhook(visit, github)
                checks["runner"] = at_github.retirement(visit, github)
            await asyncio.gather(*(self._check(name, check) for name, check in checks.items()))

    async def _credentials(self, stack: AsyncExitStack) -> AsyncIterator[Finding]:
        """The rest wait for this, since GitHub locks out a client that sends many bad credentials."""
        visit = self._visit
        if not visit.configs.has_controller:
            yield Finding(Level.OK, "agent", "This machine is an agent, and needs no GitHub credential")
            return
        try:
            credential = await aside(_credential, visit.settings)
        except CredentialError as error:
            yield at_github.no_credential(visit, error)
            return
        github = await stack.enter_async_context(GitHub(visit.settings.github.url, credential))
        findings, is_usable = await at_github.permissions(visit, github, credential.source)
        self._github = github if is_usable else None
        for finding in findings:
            yield finding

    async def _check(self, name: str, findings: AsyncIterator[Finding]) -> None:
        try:
            async with asyncio.timeout(CHECK_WITHIN_S):
                async for finding in findings:
                    self.findings.append(replace(finding, check=finding.check or name))
        except Exception as error:
            self.findings.append(replace(_unchecked(error), check=name))


def _unchecked(error: Exception) -> Finding:
    match error:
        case GitHubError():
            return explained(Level.UNKNOWN, "Not checked", explain_problem(error.problem))
        case Unanswered():
            says, _, fix = str(error).rpartition(". ")
            return Finding(Level.UNKNOWN, "unanswered", says or "The controller was not asked", fix)
        case TimeoutError():
            return Finding(Level.UNKNOWN, "timed-out", f"No answer in {CHECK_WITHIN_S:g} s", "Run this again")
        case PermissionError() | HostError(__cause__=PermissionError()):
            return Finding(Level.UNKNOWN, "no-access", f"Not checked: {error}", "Run `sudo runyard doctor`")
        case HostError():
            return machine.from_error("host-setup", error)
    says = f"Not checked: {type(error).__name__}: {error}"
    return Finding(Level.UNKNOWN, "check-failed", says, "Run this again; if it lasts, report it")


def _credential(settings: Settings) -> Credential:
    if not (settings.aws.serverless and _has_boto3()):
        return find_credential(settings.github)
    from runyard.app.doctor.stack import lambdas_credential

    return lambdas_credential(settings)


def _has_boto3() -> bool:
    return find_spec("boto3") is not None


def _stack(visit: Visit) -> Iterator[Finding]:
    if _has_boto3():
        from runyard.app.doctor.stack import stack

        yield from stack(visit)
    else:
        yield Finding(Level.FAULT, "no-boto3", "Pools need boto3", how_to_get("aws"))


async def lambdas_state(settings: Settings) -> State | None:
    if not _has_boto3():
        return None
    from runyard.app.doctor.stack import published_state

    return await published_state(settings)


async def _blocking(check: Callable[[], Iterable[Finding]]) -> AsyncIterator[Finding]:
    steps = iter(check())
    while finding := await aside(lambda: next(steps, None)):
        yield finding
