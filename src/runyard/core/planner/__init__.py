"""The planner: one small file for each stage, in the order that they may spend slots and calls."""

from runyard.core.actions import Plan
from runyard.core.fleet import Fleet
from runyard.core.planner.draft import Draft
from runyard.core.planner.draining import drain_and_resume
from runyard.core.planner.matching import match_jobs
from runyard.core.planner.polling import send_reads
from runyard.core.planner.retiring import review_runners
from runyard.core.planner.scaling import autoscale, remove_standing
from runyard.core.planner.sizing import size_pools
from runyard.core.planner.tiers import shift_tiers
from runyard.core.planner.warming import start_warm_runners
from runyard.core.policy import Policy
from runyard.core.rules import Mode


def plan(fleet: Fleet, policy: Policy, now: float) -> Plan:
    """Changes nothing. It looks only at what the facts since the last plan have touched."""
    draft = Draft(fleet, policy, now)
    starting = fleet.rematch and fleet.stopping_at is None
    if starting and fleet.queues:
        match_jobs(draft)
    if fleet.review:
        review_runners(draft)
    if starting and fleet.likely:
        start_warm_runners(draft)
    # Standing runners and pools are judged on a matching that has been recorded, and runners are drained on
    # stances that have been.
    if fleet.reshift and not fleet.rematch:
        _govern_standing(draft)
    elif fleet.retend and not fleet.rematch:
        drain_and_resume(draft)
    if fleet.resize and not fleet.rematch:
        size_pools(draft)
    if fleet.repoll:
        send_reads(draft)
    return draft.plan


def _govern_standing(draft: Draft) -> None:
    if draft.policy.tiers.mode is not Mode.OFF:
        shift_tiers(draft)
    if draft.fleet.stopping_at is None:
        remove_standing(draft)
        if draft.policy.autoscale.mode is not Mode.OFF:
            autoscale(draft)
