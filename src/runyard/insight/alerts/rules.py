"""What calls for an alert at this moment, and what cannot be told."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from runyard.config.settings import AlertKind, AlertSettings
from runyard.core.history import Decision, Entry
from runyard.core.reasons import Health, Reason
from runyard.core.standing import Activity
from runyard.insight.pools import InstanceState, PoolView
from runyard.insight.state import HostView, State
from runyard.insight.wording import WORDING

RECENT_S = 600.0  # how far back the entries are read
DISK_MARGIN = 1.1  # a disk that hovers at the threshold is not yet well
CACHES_NAMED = HOSTS_NAMED = 3
NOT_OURS = (Reason.GITHUB_HOSTED, Reason.CONCURRENCY_BLOCK)  # waits that no capacity of ours would shorten

Retirements = Mapping[str, float | None]  # by version: when its jobs stop, or None if no date is set


class Key(NamedTuple):
    kind: AlertKind
    subject: str = ""  # a host, owner, version, repo or pool
    runner: str = ""


class Finding(NamedTuple):
    detail: str
    fix: str


@dataclass(slots=True)
class Findings:
    """What is in none of these is well."""

    ill: dict[Key, Finding] = field(default_factory=dict)
    unknown: set[Key] = field(default_factory=set)  # a blank part stands for all
    resting: set[Key] = field(default_factory=set)  # it may now fall silent, until it is next seen well

    def is_unknown(self, key: Key) -> bool:
        return not self.unknown.isdisjoint((key, Key(key.kind, key.subject), Key(key.kind)))


def findings(
    state: State, entries: Iterable[Entry], retirements: Retirements, limits: AlertSettings
) -> Findings:
    """`entries` must hold the "no-rerun" decisions since the last call, and may hold any others."""
    found = Findings()
    _queue(found, state, limits)
    _quotas(found, state, limits)
    _versions(found, state, retirements, limits)
    passing = {
        instance.id
        for pool in state.pools
        for instance in pool.instances
        if instance.state in (InstanceState.BOOTING, InstanceState.LEAVING)
    }
    for host in state.hosts:
        _host(found, host, host.name in passing, limits)
    for pool in state.pools:
        _pool(found, state, pool, limits)
    for entry in entries:
        if (
            isinstance(entry, Decision)
            and entry.reason is Reason.RERUN_CAP
            and entry.at > state.now - RECENT_S
        ):
            detail = "; ".join(filter(None, (f"job {entry.job_id}" if entry.job_id else "", entry.detail)))
            found.ill[Key(AlertKind.RERUN_CAP, entry.scope)] = Finding(detail, WORDING[entry.reason].fix)
    return found


def _queue(found: Findings, state: State, limits: AlertSettings) -> None:
    key = Key(AlertKind.QUEUE_STUCK)
    old = [job for job in state.waiting if state.now - job.queued_at >= limits.queue_stuck_s]
    for job in old:
        if job.why is None or job.why.reason is Reason.TELEMETRY_UNAVAILABLE:
            found.unknown.add(key)
        elif job.why.reason not in (*NOT_OURS, Reason.OFF_HOURS):
            detail = (
                f"{job.repo} {job.name} has waited {(state.now - job.queued_at) / 60:.0f} min, "
                f"with {state.waiting_total} in the queue. {job.why.says}"
            )
            found.ill[key] = Finding(detail, job.why.fix or "See `runyard why`")
            return
    if state.verdict.health is Health.UNKNOWN or len(old) == len(state.waiting) < state.waiting_total:
        found.unknown.add(key)


def _quotas(found: Findings, state: State, limits: AlertSettings) -> None:
    for quota in state.quotas:
        if 100 * quota.remaining < limits.api_left_percent * quota.limit:
            left_min = math.ceil((quota.resets_at - state.now) / 60)
            found.ill[Key(AlertKind.API_BUDGET, quota.owner)] = Finding(
                f"{quota.remaining} of {quota.limit} calls are left for {left_min} min",
                "Webhooks, or a credential of its own, would spend less of it",
            )


def _versions(found: Findings, state: State, retirements: Retirements, limits: AlertSettings) -> None:
    using: defaultdict[str, list[HostView]] = defaultdict(list)
    for host in state.hosts:
        if host.runner_version:
            using[host.runner_version].append(host)
        elif not host.up and not host.pool:  # not heard since the start
            found.unknown.add(Key(AlertKind.RUNNER_RETIRING))
    for version, hosts in using.items():
        key, ends_at = Key(AlertKind.RUNNER_RETIRING, version), retirements.get(version)
        refused = any(_blocker(host) is Reason.RUNNER_OUTDATED for host in hosts)
        left_days = 0 if refused else math.inf if ends_at is None else (ends_at - state.now) / 86_400
        if left_days <= limits.runner_notice_days:
            names = list(dict.fromkeys(host.pool or host.name for host in hosts))
            others = f" and {len(names) - HOSTS_NAMED} more" if len(names) > HOSTS_NAMED else ""
            when = f"ends in {left_days:.1f} days" if left_days > 0 else "has ended"
            found.ill[key] = Finding(
                f"its support {when}, and it runs on {', '.join(names[:HOSTS_NAMED])}{others}",
                WORDING[Reason.RUNNER_OUTDATED].fix,
            )
        elif version not in retirements:
            found.unknown.add(key)


def _host(found: Findings, host: HostView, is_passing: bool, limits: AlertSettings) -> None:
    down = Key(AlertKind.HOST_DOWN, host.name)
    is_resting = _blocker(host) is Reason.OFF_HOURS
    if is_resting:
        found.resting.add(down)
    elif is_passing or (not host.up and host.drained_at is not None):
        found.unknown.add(down)
    elif not host.up:
        detail = f"an instance of the pool {host.pool}" if host.pool else ""
        found.ill[down] = Finding(detail, WORDING[Reason.HOST_DOWN].fix)
    if is_resting or is_passing or not host.up:
        found.unknown |= {Key(AlertKind.DISK_LOW, host.name), Key(AlertKind.DEAD_SERVICE, host.name)}
        return
    _disk(found, host, limits)
    for runner in host.standing:
        key = Key(AlertKind.DEAD_SERVICE, host.name, runner.key)
        if runner.activity is Activity.DEAD:
            evidence = runner.problem.evidence if runner.problem else ""
            found.ill[key] = Finding(evidence, WORDING[Reason.DEAD_SERVICE].fix)
        elif runner.activity in (Activity.STARTING, Activity.UNKNOWN):
            found.unknown.add(key)


def _disk(found: Findings, host: HostView, limits: AlertSettings) -> None:
    key, usable_gb = Key(AlertKind.DISK_LOW, host.name), host.vitals.usable_disk_gb
    low_gb = 0 if host.pool else limits.disk_low_gb  # an instance's disk is sized to be filled
    if _blocker(host) is Reason.DISK_LOW or (usable_gb is not None and usable_gb < low_gb):
        parts = [] if usable_gb is None else [f"{usable_gb:.1f} GB is left"]
        if host.blocked and host.blocked.reason is Reason.DISK_LOW:
            parts.append(f"no job starts, as {host.blocked.evidence}")
        if host.caches:
            biggest = (f"{cache.name} {cache.gb:.1f} GB" for cache in host.caches[:CACHES_NAMED])
            parts.append(f"the biggest caches are {', '.join(biggest)}")
        found.ill[key] = Finding("; ".join(parts), "See what `runyard cleanup` would free there")
    elif usable_gb is None or usable_gb < low_gb * DISK_MARGIN:
        found.unknown.add(key)


def _pool(found: Findings, state: State, pool: PoolView, limits: AlertSettings) -> None:
    if (budget_usd := pool.monthly_budget_usd) is not None:
        spent = Finding(
            f"${pool.spent_usd:.2f} of ${budget_usd:.2f} is spent", WORDING[Reason.POOL_BUDGET].fix
        )
        nearing = Key(AlertKind.POOL_BUDGET_NEARING, pool.name)
        if pool.spent_usd >= budget_usd:
            found.ill[Key(AlertKind.POOL_BUDGET_REACHED, pool.name)] = spent
            found.unknown.add(nearing)  # to close it now would read as good news
        elif 100 * pool.spent_usd >= limits.pool_spent_percent * budget_usd:
            found.ill[nearing] = spent
    # The problem lasts from one pause to the next, while a trial instance boots.
    whys = [
        pool.held,
        *(each.why for each in state.problems if each.subject.startswith(f"pool/{pool.name} ")),
    ]
    paused = Key(AlertKind.POOL_PAUSED, pool.name)
    if any(why and why.reason is Reason.POOL_PAUSED for why in whys):
        found.ill[paused] = Finding(WORDING[Reason.POOL_PAUSED].says, WORDING[Reason.POOL_PAUSED].fix)
    elif pool.instances and all(each.state is InstanceState.BOOTING for each in pool.instances):
        found.unknown.add(paused)


def _blocker(host: HostView) -> Reason | None:
    return host.blocked.reason if host.blocked else None
