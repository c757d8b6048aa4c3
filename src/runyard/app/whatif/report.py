"""Replays, as the one document that `runyard replay` prints."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import pairwise
from typing import Any

from runyard.config.messages import dotted
from runyard.replay.trace import Trace
from runyard.replay.whatif.advice import Advice
from runyard.replay.whatif.figures import Result, share_within
from runyard.replay.whatif.setup import Setup

Document = dict[str, Any]

WAIT_BANDS_S = (5, 15, 60, 300, 1800)
OPTION_FIGURES = ("wait_mean_s", "wait_p95_s", "instance_hours", "cost")
_POOL_KEYS = ("min", "max", "slots", "hourly_usd", "growth", "idle_s", "burst_idle_s")


def replay_document(trace: Trace, setup: Setup, current: Result, proposed: Result | None) -> Document:
    """The current settings' figures stand at the top."""
    document = _figures(current) | {
        "first_queued_at": trace.jobs[0].queued_at,
        "last_queued_at": trace.jobs[-1].queued_at,
        "unusable_rows": {cause: asdict(rows) for cause, rows in sorted(trace.unusable.items())},
        "notes": list(_notes(setup)),
    }
    if proposed is not None:
        before, after = asdict(current.figures), asdict(proposed.figures)
        document |= {"proposed": _figures(proposed), "delta": _delta(before, after)}
    return document


def advice_document(advice: Advice, setup: Setup, own_host: str, target_p95_s: float) -> Document:
    changes = list(_changes(setup, advice.setup, own_host)) if advice.met else []
    options = [
        {"changes": list(_changes(setup, tried, own_host))}
        | {key: getattr(result.figures, key) for key in OPTION_FIGURES}
        for tried, result in advice.options
    ]
    found = {"met": advice.met, "replays": advice.replays, "changes": changes, "options": options}
    return {"target_p95_s": target_p95_s} | found


def _figures(result: Result) -> Document:
    within = [0, *(share_within(result.waits_s, limit_s) for limit_s in WAIT_BANDS_S), bool(result.waits_s)]
    bands = [
        {"up_to_s": limit_s, "share": round(upper - lower, 6)}
        for limit_s, (lower, upper) in zip((*WAIT_BANDS_S, None), pairwise(within), strict=True)
    ]
    return asdict(result.figures) | {"wait_bands": bands}


def _delta(before: Document, after: Document) -> Document:
    delta: Document = {}
    for key in before | after:
        old, new = before.get(key, 0), after.get(key, 0)
        if isinstance(old, dict):
            delta[key] = _delta(old, new)
        elif not isinstance(old, list):
            delta[key] = None if old is None or new is None else round(new - old, 6)
    return delta


def _notes(setup: Setup) -> Iterator[Document]:
    for name in setup.policy.tier_order:
        if name not in setup.slots:
            table = dotted(("replay", "hosts", name))
            says = f"{name} is in tiers.order but was left out. Start runyard, or describe it in [{table}]."
            yield {"code": "unknown-host", "says": says}
    for machine in setup.machines:
        for lane in machine.spec.lanes:
            if not (lane.labels or lane.repos or lane.runner_names):
                table = dotted(("replay", "hosts", machine.spec.name, "lanes", lane.name))
                says = f"A lane caps nothing here, as its jobs are not known. Describe it in [{table}]."
                yield {"code": "unknown-lane", "says": says}


def _changes(before: Setup, after: Setup, own_host: str) -> Iterator[Document]:
    """Each key is as `--set` takes it."""
    yield from _host_changes(before, after, own_host)
    yield from _pool_changes(before, after)
    if after.policy.tier_order != before.policy.tier_order:
        yield _change(("tiers", "order"), before.policy.tier_order, after.policy.tier_order)


def _host_changes(before: Setup, after: Setup, own_host: str) -> Iterator[Document]:
    old = {machine.spec.name: machine for machine in before.machines}
    for machine in after.machines:
        spec, table = machine.spec, ("replay", "hosts", machine.spec.name)
        if (was := old.get(spec.name)) is None:
            yield _change((*table, "slots"), None, spec.slots)
            if spec.arch != "x64":
                yield _change((*table, "arch"), None, spec.arch)
            yield _change((*table, "labels"), None, sorted(spec.labels - spec.base_labels))
        elif spec.slots != was.spec.slots:
            described = spec.name in before.table.hosts and before.table.hosts[spec.name].slots is not None
            key = ("host", "slots") if spec.name == own_host and not described else (*table, "slots")
            yield _change(key, was.spec.slots, spec.slots, spec.name)
            if machine.cost_per_hour != was.cost_per_hour:
                yield _change((*table, "cost_per_hour"), was.cost_per_hour, machine.cost_per_hour)


def _pool_changes(before: Setup, after: Setup) -> Iterator[Document]:
    old = {pool.name: pool for pool in before.policy.pools}
    for pool in after.policy.pools:
        name, table = pool.name, ("pools", pool.name)
        if (was := old.get(name)) is None:
            yield _change((*table, "max"), None, pool.max)
            yield _change((*table, "labels"), None, sorted(pool.labels - pool.host_spec(name).base_labels))
            continue
        for key in _POOL_KEYS:
            if getattr(pool, key) != getattr(was, key):
                yield _change((*table, key), getattr(was, key), getattr(pool, key))
        if after.boot_s[name] != before.boot_s[name]:
            yield _change(("replay", *table, "boot_s"), before.boot_s[name], after.boot_s[name])


def _change(key: tuple[str, ...], was: object, becomes: object, host: str | None = None) -> Document:
    return {"key": dotted(key), "from": was, "to": becomes, "host": host}
