"""Whether a host has a slot for a job. The matcher decides by these, and `explain` answers by them."""

from runyard import admission
from runyard.core.journal import Stage
from runyard.core.model import Host, Runner
from runyard.core.planner.draft import Draft
from runyard.core.rules import Terms

LEAVING_WITHIN_S = 10.0  # a job waits this long for a slot that is being given up, then tries the next tier


def fits(host: Host, labels: frozenset[str], terms: Terms) -> bool:
    """A job with no labels names only a runner group, which GitHub does not tell us."""
    allowed = terms.hosts is None or host.known_as in terms.hosts
    spec = host.spec
    offered = labels <= spec.labels and not (spec.image_labels and spec.images_chosen(labels) > 1)
    return allowed and bool(labels) and spec.slots > 0 and offered


def runner_for(
    host: Host, scope: str, labels: frozenset[str], terms: Terms
) -> tuple[frozenset[str], frozenset[str]]:
    """The labels and lanes of a runner started here for such a job."""
    # With the usual labels too, the runner of an image could take the jobs of the default one.
    alone = terms.own_labels or (host.spec.image_labels and host.spec.images_chosen(labels))
    carried = labels if alone else labels | host.spec.base_labels
    lanes = host.spec.lanes_for(scope, carried)
    return carried, lanes | terms.lanes if terms.lanes else lanes


def caps_for(draft: Draft, host: Host, lanes: frozenset[str]) -> dict[str, int]:
    """The host's caps, less the slots that it keeps for jobs of other rules."""
    if not draft.policy.rules:
        return host.caps
    if draft.reserved is None:
        draft.reserved = _reserve(draft)
    kept = sum(slots for lane, slots in draft.reserved.get(host.name, {}).items() if lane not in lanes)
    return host.caps | {admission.HOST: host.caps[admission.HOST] - kept} if kept else host.caps


def _reserve(draft: Draft) -> dict[str, dict[str, int]]:
    """The last slots in tier order, so that other work still fills the preferred hosts. Never all of them."""
    hosts = [host for host in reversed(draft.fleet.tiers) if host.closed is None]
    reserved: dict[str, dict[str, int]] = {}
    left = sum(host.spec.slots for host in hosts) - 1
    for rule in draft.policy.rules:
        if not rule.reserved_slots:
            continue
        wanted = rule.reserved_slots - sum(host.used.get(rule.lane, 0) for host in hosts)
        for host in hosts:
            usable = (not rule.hosts or host.known_as in rule.hosts) and (
                not rule.labels or rule.labels & host.spec.labels
            )
            here = reserved.setdefault(host.name, {})
            slots = min(wanted, left, host.spec.slots - host.used.get(rule.lane, 0) - sum(here.values()))
            if usable and slots > 0:
                here[rule.lane] = slots
                wanted, left = wanted - slots, left - slots
    return reserved


def in_the_way(host: Host, caps: dict[str, int], used: dict[str, int], lanes: frozenset[str]) -> list[Runner]:
    """Runners with no job whose going would make room in these lanes."""
    found = []
    for runner in host.jobless.values():
        without = dict(used)
        admission.count(without, runner.lanes, -1)
        if admission.full_lane(caps, without, lanes) is None:
            found.append(runner)
    return found


def is_leaving(runner: Runner, now: float) -> bool:
    return runner.stage is not Stage.LAUNCHED and now < runner.retired_at + LEAVING_WITHIN_S
