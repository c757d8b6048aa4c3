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
    return {"target_p95_s": target_p95_s, "met": advice.met, "replays": advice.replays, "changes": changes}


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
    old = {machine.spec.name: machine for machine in before.machines}
    for machine in after.machines:
        name, slots = machine.spec.name, machine.spec.slots
        described = name in before.table.hosts and before.table.hosts[name].slots is not None
        table = ("replay", "hosts", name)
        if slots != old[name].spec.slots:
            key = "host.slots" if name == own_host and not described else dotted((*table, "slots"))
            yield {"key": key, "from": old[name].spec.slots, "to": slots, "host": name}
            if machine.cost_per_hour != old[name].cost_per_hour:
                key = dotted((*table, "cost_per_hour"))
                yield {"key": key, "from": old[name].cost_per_hour, "to": machine.cost_per_hour, "host": None}
    if after.policy.tier_order != before.policy.tier_order:
        yield {
            "key": "tiers.order",
            "from": before.policy.tier_order,
            "to": after.policy.tier_order,
            "host": None,
        }
