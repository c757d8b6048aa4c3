"""Whether a host may start runners now."""

from runyard.core.budget import back_off_s
from runyard.core.fleet import Fleet
from runyard.core.hosts import HostSpec, gate
from runyard.core.model import Host, Runner
from runyard.core.reasons import Problem, Reason
from runyard.core.timers import Alarm

TRIAL_AFTER_FAILURES = 2
TIER_MARKS = ("full", "room", "shed", "open", "short", "clear", "awake", "asleep", "quiet")
_INSTANCE_MARKS = ("instance", "ready", "idle", "proved", "warned", "leaving", "unsent")
_HOST_MARKS = ("drain", "adopted", "remove", *TIER_MARKS, *_INSTANCE_MARKS)


def unheard_host(fleet: Fleet, name: str) -> Host:
    """It has no slots until it reports."""
    spec = HostSpec(name, 0, "", "", frozenset())
    return Host(name, spec, silent_since=fleet.now, serial=fleet.spent_serial)


def host_named(fleet: Fleet, name: str) -> Host:
    if name not in fleet.hosts:
        fleet.hosts[name] = unheard_host(fleet, name)
        sort_tiers(fleet)
    return fleet.hosts[name]


def drop_host(fleet: Fleet, host: Host) -> None:
    """For good, with its marks. An organisation may have the same name, and keeps its own."""
    for key in list(fleet.marks):
        kind, subject, *_ = key.split()
        if subject == host.name and kind in _HOST_MARKS:
            fleet.mark(key, None)
    _unlist(fleet, host)


def unlist_if_unknown(fleet: Fleet, host: Host) -> None:
    """One that we knew only by name would show as down for ever. Its marks wait, in case it comes back."""
    in_use = host.report or host.runners or host.instance or host.name in fleet.policy.tier_order
    if not in_use and fleet.hosts.get(host.name) is host:
        _unlist(fleet, host)


def _unlist(fleet: Fleet, host: Host) -> None:
    """Once it has no runner that holds a slot."""
    del fleet.hosts[host.name]
    fleet.spent_serial = max(fleet.spent_serial, host.serial)
    fleet.reorder.pop(host.name, None)
    for alarm in (Alarm.HOST, Alarm.ORDERS):
        fleet.timers.cancel((alarm, host.name))
    fleet.notice(host.name, None)
    sort_tiers(fleet)


def sort_tiers(fleet: Fleet) -> None:
    own = [host for host in fleet.hosts.values() if host.instance is None]
    own.sort(key=lambda host: (fleet.policy.tier_of(host.name), host.name))
    fleet.tiers = own + [fleet.hosts[name] for pool in fleet.pools.values() for name in pool.instances]
    # With no order given, only a lone host is known to be the primary.
    fleet.chain = [host for host in own if host.name in fleet.policy.tier_order or len(own) == 1]
    for rank, host in enumerate(fleet.tiers):
        host.rank = rank if rank < len(fleet.chain) else -1
    fleet.rerole.update(dict.fromkeys(fleet.standing_in))


def assess(fleet: Fleet, host: Host) -> None:
    fleet.recount(host)
    report = host.report
    closed = ailment = (
        Problem(Reason.HOST_DOWN) if report is None or not host.up else gate(host.spec, report.vitals)
    )
    if report is not None and host.up:
        if fleet.is_drained(host) or report.off_hours:
            closed = Problem(Reason.HOST_DRAINED if fleet.is_drained(host) else Reason.OFF_HOURS)
        ailment = ailment or report.not_ready
    if instance := host.instance:
        if instance.leaving is not None:
            closed = Problem(instance.leaving)
        elif report is None:
            closed = Problem(Reason.INSTANCE_BOOTING)
        if report is None or instance.leaving is not None:
            ailment = None
    if closed != host.closed:
        host.closed = closed
        fleet.rematch = True
        fleet.retend.update(dict.fromkeys(runner.scope for runner in host.standing.values()))
    blocker = closed or ailment
    if blocker is None and host.failures:
        retry_at = host.failed_at + back_off_s(host.failures, 1, 300)
        if fleet.now < retry_at:
            fleet.timers.set((Alarm.HOST, host.name), retry_at)
        if fleet.now < retry_at or host.trial is not None:
            blocker = host.failure
    if blocker != host.blocker:
        host.blocker = blocker
        fleet.rematch = True
        fleet.review.update(dict.fromkeys(host.jobless))
    failing = host.failure if host.failures >= TRIAL_AFTER_FAILURES else None
    fleet.notice(host.name, ailment or failing or (report.stale if report else None))


def launch_failed(fleet: Fleet, runner: Runner, problem: Problem) -> None:
    host = runner.host
    # Runners that were started together fail together, and count once.
    if runner.created_at >= host.failed_at:
        host.failures += 1
        host.failed_at = fleet.now
    host.failure = problem
    assess(fleet, host)


def launching(fleet: Fleet, runner: Runner) -> None:
    """A host that keeps failing tries one runner at a time: each failure costs two calls."""
    if runner.host.failures >= TRIAL_AFTER_FAILURES:
        runner.host.trial = runner
        assess(fleet, runner.host)


def trial_over(fleet: Fleet, runner: Runner) -> None:
    if runner.host.trial is runner:
        runner.host.trial = None
        assess(fleet, runner.host)


def proved(fleet: Fleet, runner: Runner) -> None:
    host = runner.host
    if host.failures:
        host.failures, host.failure, host.trial = 0, None, None
        assess(fleet, host)
