"""The fleet's one headline."""

from runyard.core.explain import has_a_place, is_waiting, why
from runyard.core.fleet import Fleet
from runyard.core.model import Host
from runyard.core.planner.forecast import is_in_service
from runyard.core.reasons import Health, Reason
from runyard.core.values import value

WAITING_AFTER_S = 15.0  # a job that is served at once passes through the queue too
_GETTING_READY = (Reason.RUNNER_INSTALLING, Reason.IMAGE_PULLING)


@value
class Headline:
    health: Health
    subject: str = ""  # the first host, runner, owner or repo that it is about


def headline(fleet: Fleet, now: float) -> Headline:
    if not fleet.pools and not any(host.report for host in fleet.tiers):
        return Headline(Health.UNKNOWN, "no host has reported")
    if unread := next((name for name in fleet.repos if fleet.is_blind_to(name)), None):
        return Headline(Health.UNKNOWN, unread)
    ailing = [found for host in fleet.tiers if (found := _ailment(host, now))]
    if ailing:
        return min(ailing, key=lambda found: list(Health).index(found.health))
    if fleet.blocked_owners:
        return Headline(Health.ACCOUNT_BLOCKED, next(iter(fleet.blocked_owners)))
    waiting = ""
    for (repo, _), queue in fleet.queues.items():
        first = fleet.jobs[queue[0][1]]
        # `why` looks at every host, and all that it could find for such a job is some kind of wait.
        reason = None if fleet.serves(repo) and has_a_place(fleet, first.job) else why(fleet, first).reason
        if reason in (Reason.LABEL_MISMATCH, Reason.UNSERVED, Reason.PUBLIC_REPO):
            return Headline(Health.CONFIG_DRIFT, repo)
        if reason is not Reason.GITHUB_HOSTED:
            waiting = waiting or repo
    waiting = waiting or _waiting_elsewhere(fleet, now)
    return Headline(Health.WAITING, waiting) if waiting else Headline(Health.CLEAR)


def _ailment(host: Host, now: float) -> Headline | None:
    if not is_in_service(host):
        return None
    if not host.up:
        return Headline(Health.HOST_DOWN, host.name)
    if host.is_short_of_disk:
        return Headline(Health.DISK_FLOOR, host.name)
    if host.dead:
        return Headline(Health.DEAD_SERVICE, next(iter(host.dead)))
    unready = host.report.not_ready if host.report and host.spec.slots else None
    if unready is not None and unready.reason not in _GETTING_READY:
        return Headline(Health.DEAD_SERVICE, host.name)
    return Headline(Health.SATURATED, host.name) if now < host.saturated_until else None


def _waiting_elsewhere(fleet: Fleet, now: float) -> str:
    """Jobs that are out of the queue, as they have a runner in view or are held by a hook, and still wait."""
    for demand in fleet.jobs.values():
        in_view = demand.runner or demand.standing or demand.resting_until
        if in_view and is_waiting(demand) and now >= demand.job.queued_at + WAITING_AFTER_S:
            return demand.job.repo
    return ""
