"""What only GitHub can say."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress

from runyard.app.doctor.findings import Finding, Level, explained, together
from runyard.app.doctor.machine import runner_versions
from runyard.app.doctor.visit import Visit, runs_jobs
from runyard.app.naming import some_sorted
from runyard.config.locate import read_document
from runyard.core.reasons import Problem, Reason
from runyard.github.client import GitHub
from runyard.github.credentials import CredentialError, TokenCredential
from runyard.github.dates import clock_ahead_s, runner_retirement
from runyard.github.errors import GitHubError
from runyard.github.hooks import HookHealth, webhook_health
from runyard.github.preflight import GENERAL, preflight
from runyard.host.errors import HostError
from runyard.host.standing.files import read_runner
from runyard.insight.wording import explain_problem

CLOCK_WARNING_S = 30.0
CLOCK_FAULT_S = 300.0  # by when GitHub takes no signed token
RETIRES_SOON_S = 14 * 86_400
MOST_SCOPES = 20  # of those whose webhooks are read


def no_credential(visit: Visit, error: CredentialError) -> Finding:
    if visit.state:  # it has one, which this user or this shell does not
        says = "The controller's GitHub credential is not at hand, so nothing is checked at GitHub"
        return Finding(Level.UNKNOWN, "no-credential", says, str(error))
    return Finding(
        Level.FAULT, error.problem.reason.value, "There is no usable GitHub credential", str(error)
    )


async def permissions(visit: Visit, github: GitHub, source: str) -> tuple[list[Finding], bool]:
    """And whether GitHub is worth asking anything else."""
    policy = visit.policy
    if not (policy.repos or policy.owners or policy.orgs):
        fix = "Run `runyard init`, or set [github] repos"
        return [Finding(Level.WARNING, "no-repos", "The config names no repository", fix)], False
    subjects: defaultdict[Problem, list[str]] = defaultdict(list)
    for subject, problem in await preflight(github, policy):
        subjects[problem].append(subject)
    findings = [
        explained(Level.FAULT, some_sorted(names), explain_problem(why)) for why, names in subjects.items()
    ]
    well = Finding(Level.OK, "credential", f"GitHub names no permission that {source} lacks")
    return findings or [well], not any(problem.reason in GENERAL for problem in subjects)


async def clock(visit: Visit) -> AsyncIterator[Finding]:
    if not (url := _github_of(visit)):
        says = "An agent is not told GitHub's address, so its clock is not compared"
        yield Finding(Level.UNKNOWN, "no-github-url", says, "Set [github] url in this machine's config")
        return
    async with GitHub(url, TokenCredential("no credential", lambda: "never-sent")) as github:
        ahead_s = await clock_ahead_s(github)
    if abs(ahead_s) < CLOCK_WARNING_S:
        yield Finding(Level.OK, "clock", f"It is within {CLOCK_WARNING_S:g} s of GitHub's")
        return
    yield Finding(
        Level.FAULT if abs(ahead_s) >= CLOCK_FAULT_S else Level.WARNING,
        "clock-skew",
        f"It is {abs(ahead_s):.0f} s {'ahead of' if ahead_s > 0 else 'behind'} GitHub's",
        "Turn on network time: `sudo timedatectl set-ntp true`, or on macOS in Date & Time",
    )


def _github_of(visit: Visit) -> str:
    if visit.configs.has_controller or "url" in read_document(visit.settings.file).get("github", {}):
        return visit.settings.github.url
    with suppress(HostError):
        for runner in visit.grounds.standing():
            return read_runner(runner.folder).github_url
    return ""


async def webhook(visit: Visit, github: GitHub) -> AsyncIterator[Finding]:
    if not (visit.settings.github.webhook_secret_file or visit.settings.aws.serverless):
        yield Finding(Level.OK, "polling", "None is set up, so polling finds the jobs")
        return
    scopes = (visit.scopes + _discovered(visit))[:MOST_SCOPES]
    if not scopes:
        says = "Which repositories to look at is known only to a running controller"
        yield Finding(Level.UNKNOWN, "webhook-unknown", says, "Start runyard, and run this again")
    found = zip(scopes, await asyncio.gather(*(_hooks(visit, github, s) for s in scopes)), strict=True)
    for finding in together((scope, each) for scope, findings in found for each in findings):
        yield finding


def _discovered(visit: Visit) -> list[str]:
    served = (visit.policy.scope_of(repo.name) for repo in visit.state.repos) if visit.state else ()
    return sorted(set(served) - set(visit.scopes))


async def _hooks(visit: Visit, github: GitHub, scope: str) -> list[Finding]:
    repos = visit.state.repos if visit.state else []
    if any(repo.webhooks and visit.policy.scope_of(repo.name) == scope for repo in repos):
        return [Finding(Level.OK, "webhook", "its events reach the controller")]
    try:
        hooks = await webhook_health(github, scope)
    except GitHubError as error:
        if error.problem.reason not in (Reason.MISSING_PERMISSION, Reason.NOT_FOUND):
            raise
        fix = "See Recent Deliveries in the webhook's settings at GitHub"
        return [Finding(Level.UNKNOWN, "webhook-unknown", "the credential may not read webhooks", fix)]
    fix = (
        "Run `runyard aws deploy`"
        if visit.settings.aws.serverless
        else "Unless its organisation has one, add one for workflow jobs and runs, to /webhook of `listen`"
    )
    missing = Finding(Level.WARNING, "webhook-missing", "no webhook sends job events", fix)
    return [*map(_deliveries, hooks)] or [missing]


def _deliveries(hook: HookHealth) -> Finding:
    if not hook.active:
        fix = "Tick Active in its settings at GitHub"
        return Finding(Level.WARNING, "webhook-inactive", f"the webhook to {hook.url} is off", fix)
    if not hook.status_codes:
        fix = "Start a workflow, and run this again"
        return Finding(Level.UNKNOWN, "webhook-unknown", f"nothing has been sent to {hook.url} lately", fix)
    if 200 <= (code := hook.status_codes[0]) < 300:
        return Finding(Level.OK, "webhook", f"the last delivery to {hook.url} arrived")
    return Finding(
        Level.WARNING,
        "webhook-failing",
        f"the last delivery to {hook.url} got {f'HTTP {code}' if code else 'no answer'}",
        "Give the webhook the secret that runyard has"
        if code == 401
        else "Check that runyard is running, and that GitHub can reach it at that address",
    )


async def retirement(visit: Visit, github: GitHub) -> AsyncIterator[Finding]:
    users: defaultdict[str, list[str]] = defaultdict(list)
    for user, version in _versions(visit):
        users[version].append(user)
    users.pop("", None)
    for scope in (visit.scopes + _discovered(visit))[:1]:
        for version, names in users.items():
            dates = await runner_retirement(github, scope, version)
            ends = (dates.registers_until, dates.runs_jobs_until) if dates else ()
            if (ends_at := min(filter(None, ends), default=None)) and ends_at < time.time() + RETIRES_SOON_S:
                yield _retiring(version, names, ends_at)


def _versions(visit: Visit) -> Iterator[tuple[str, str]]:
    for host in visit.state.hosts if visit.state else ():
        yield host.name, host.runner_version
    if runs_jobs(visit.configs):
        with suppress(OSError, HostError):  # the check of the runner itself says so
            yield from runner_versions(visit).items()


def _retiring(version: str, names: list[str], ends_at: float) -> Finding:
    is_over, day = ends_at < time.time(), time.strftime("%Y-%m-%d", time.localtime(ends_at))
    return Finding(
        Level.FAULT if is_over else Level.WARNING,
        Reason.RUNNER_OUTDATED.value,
        f"{some_sorted(names)}: GitHub {'retired' if is_over else 'retires'} version {version} on {day}",
        "Put a newer runner in its folder, or remove host.runner_dir to have runyard keep it new",
    )
