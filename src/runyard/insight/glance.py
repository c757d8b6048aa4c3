"""The verdict, the head of the queue and recent failures, in a few kB whatever the fleet's size."""

from collections import Counter
from dataclasses import dataclass

from runyard.core.history import JobRecord
from runyard.core.reasons import Reason
from runyard.core.rules import Mode
from runyard.core.verdict import WAITING_AFTER_S
from runyard.insight.jobs import JobView
from runyard.insight.standing import TierView
from runyard.insight.state import HostView, State, VerdictView
from runyard.insight.wording import Explanation

LISTED = 8
NAME_CHARS = 60
MOST_ADVICE = 4
ADVISED_ON = 50  # the oldest waiting jobs

# They pass by themselves, or are as somebody wanted it.
_NEEDS_NO_CHANGE = frozenset(
    (
        Reason.GITHUB_HOSTED,
        Reason.CONCURRENCY_BLOCK,
        Reason.INSTANCE_BOOTING,
        Reason.SLOT_SOONER,
        Reason.RUNNER_INSTALLING,
        Reason.IMAGE_PULLING,
        Reason.OFF_HOURS,
    )
)


@dataclass(frozen=True, slots=True)
class HostGlance:
    name: str
    slots: int
    used: int
    blocked: Reason | None
    drained: int  # standing runners that the tiers drain, or in observe mode would
    tier: TierView | None


@dataclass(frozen=True, slots=True)
class JobGlance:
    id: int
    repo: str
    name: str
    at: float  # when it was queued, or when it failed
    reason: Reason | None  # why it waits, or why its failure is not its own code's


@dataclass(frozen=True, slots=True)
class Advice:
    reason: Reason
    says: str
    fix: str
    subject: str  # the first that it is about
    others: int  # of those listed


@dataclass(frozen=True, slots=True)
class Glance:
    now: float
    verdict: VerdictView
    tiers_mode: Mode
    slots: int
    used: int
    hosts_total: int
    hosts: list[HostGlance]  # the first tiers
    waiting_total: int
    waiting: list[JobGlance]
    failures: list[JobGlance]
    advice: list[Advice]


def glance(state: State, failures: list[JobRecord]) -> Glance:
    return Glance(
        now=state.now,
        verdict=state.verdict,
        tiers_mode=state.tiers_mode,
        slots=sum(host.slots for host in state.hosts),
        used=sum(host.used for host in state.hosts),
        hosts_total=len(state.hosts),
        hosts=[_host(host) for host in state.hosts[:LISTED]],
        waiting_total=state.waiting_total,
        waiting=[
            JobGlance(
                job.id, job.repo, job.name[:NAME_CHARS], job.queued_at, job.why.reason if job.why else None
            )
            for job in state.waiting[:LISTED]
        ],
        failures=[_failure(record) for record in failures[:LISTED]],
        advice=advice(state),
    )


def advice(state: State) -> list[Advice]:
    """What to change, each once: first for what is broken, then for jobs that have waited a while."""
    ailing: list[tuple[str, Explanation | None]] = [
        *((problem.subject, problem.why) for problem in state.problems),
        *((host.name, host.blocked) for host in state.hosts if not host.pool),
        *((f"{job.repo} {job.name}", job.why) for job in state.waiting if _has_waited(job, state.now)),
    ]
    found = {(why.reason, subject): why for subject, why in ailing if why and why.fix}
    counts = Counter(reason for reason, _ in found)
    first: dict[Reason, Advice] = {}
    for (reason, subject), why in found.items():
        if reason not in first and reason not in _NEEDS_NO_CHANGE:
            first[reason] = Advice(reason, why.says, why.fix, subject[:NAME_CHARS], counts[reason] - 1)
    return list(first.values())[:MOST_ADVICE]


def _has_waited(job: JobView, now: float) -> bool:
    return now >= job.queued_at + WAITING_AFTER_S


def _host(host: HostView) -> HostGlance:
    drained = sum(runner.wanted is not None for runner in host.standing)
    blocked = host.blocked.reason if host.blocked else None
    return HostGlance(host.name, host.slots, host.used, blocked, drained, host.tier)


def _failure(record: JobRecord) -> JobGlance:
    job = record.job
    return JobGlance(
        job.id, job.repo, job.name[:NAME_CHARS], job.completed_at or job.queued_at, record.failure
    )
