"""The simulation has teeth: each bug is planted in the real source, and must break the promise named."""

import inspect
import textwrap
from collections.abc import Callable
from typing import NamedTuple

import pytest

from runyard.core import reruns, tending
from runyard.core.planner import draining, launching, matching, retiring, scaling, shrinking, slots
from runyard.core.record import errands, failures, removal, reports, roles, runners
from runyard.replay.simulation.broken import Broken
from runyard.replay.simulation.run import FIRST_POOLED_SEED, simulate

SPARE_SEEDS = 300  # tried only if a change to the planner has moved the bug out of its seed's way


class Bug(NamedTuple):
    seed: int
    broken: str
    function: Callable
    sound: str
    buggy: str


BUGS = {
    "delete without a fresh look": Bug(
        0,
        "1, 5: deleting a runner",
        retiring._review,
        "        return _launched(draft, runner)",
        "        verdict = _launched(draft, runner)\n"
        "        if isinstance(verdict, Retire):\n"
        "            return Deregister(runner.scope, runner.name, runner.github_id, verdict.reason)\n"
        "        return verdict",
    ),
    "signal before the delete is accepted": Bug(
        0,
        "1: stopping a runner that can still get a job",
        runners.Runner.order,
        "self.stage is Stage.STOPPING",
        "self.stage in (Stage.CHECKING, Stage.STOPPING)",
    ),
    "lanes ignored": Bug(
        8, "2: over capacity", slots.runner_for, "host.spec.lanes_for(scope, carried)", "frozenset()"
    ),
    "a plan forgets the slots that it has spent": Bug(
        0, "2: more runners than slots", matching.Draft.launch, "self.take_slot(host, lanes)", "pass"
    ),
    "slot freed once GitHub has deleted the runner": Bug(
        0, "5: a slot was freed", removal.deregistered, "if runner.holds_slot:", "if False:"
    ),
    "a silent host's slots counted free": Bug(
        7,
        "5: a slot was freed",
        reports.host_lost,
        "health.assess(fleet, host)",
        "health.assess(fleet, host)\n"
        "        for runner in list(host.runners.values()):\n"
        "            runners.leave_over(fleet, runner)",
    ),
    "an operator's drain lifted": Bug(
        6,
        "4: somebody else's drain was lifted",
        tending.Ward.chore,
        "marker.owner in OURS and marker.owner != ordered",
        "marker.owner != ordered",
    ),
    "a sole runner drained": Bug(
        6, "3: a sole runner was drained", roles.assign_roles, "else Role.SOLE", "else Role.OVERFLOW"
    ),
    "parked runners never released": Bug(
        0,
        "3: a job waits beside a free slot",
        draining.drain_and_resume,
        "is runner.wanted:",
        "is runner.wanted or runner.wanted is Reason.PARKED:",
    ),
    "no deadline for a start": Bug(
        0, "6: no deadline", retiring._launched, "runner.since + LISTEN_WITHIN_S", "math.inf"
    ),
    "unknown taken for idle": Bug(
        25,
        "1, 5: deleting a runner",
        reports._changed,
        "= seen.phase, seen.job_name",
        "= Phase.LISTENING if seen.phase is Phase.UNKNOWN else seen.phase, seen.job_name",
    ),
    "intent not stored": Bug(
        0,
        "6: registering with no stored intent",
        runners.add,
        "fleet.outcome.changes.intents[runner.name] = intent",
        "pass",
    ),
    "a removal not stored": Bug(
        6,
        "6: deleting with no stored intent",
        errands.remove,
        "fleet.mark(standing.removal_mark(runner), fleet.now)",
        "pass",
    ),
    "a standing runner deleted before it has stopped": Bug(
        10,
        "1, 5: deleting a runner that can get a job",
        scaling.remove_standing,
        "seen.drain is Drain.DRAINED and seen.activity is Activity.STOPPED",
        "not runner.is_busy",
    ),
    "drains that never lapse": Bug(
        15, "6: a drain did not lapse", tending.tend, "silent_for_s >= autonomy_s", "False"
    ),
    "an admission forgotten before it is stored": Bug(
        0,
        "6: a host forgot an admission",
        failures.admissions_reported,
        "host.admissions.get(each.id, False)",
        "True",
    ),
    "the autoscaler acts while it only observes": Bug(
        0, "4: a runner was added unasked", errands.grown, "if enforcing and action.gate", "if action.gate"
    ),
    "an instance ended while it has runners": Bug(
        FIRST_POOLED_SEED + 1,
        "1: an instance was ended",
        shrinking._end,
        "reason is not Reason.FORCED and (host.runners",
        "False and (host.runners",
    ),
    "a pool's own instances not counted": Bug(
        FIRST_POOLED_SEED + 2,
        "2: more instances than max",
        launching.room_in,
        "pool.spec.max - live",
        "pool.spec.max",
    ),
    "re-runs with no cap": Bug(
        FIRST_POOLED_SEED + 7,
        "re-runs: a run was re-run past the cap",
        reruns.judge,
        "run.attempt >= max_attempt",
        "False",
    ),
}


def plant(monkeypatch, bug):
    source, made = textwrap.dedent(inspect.getsource(bug.function)), {}
    assert source.count(bug.sound) == 1
    exec(source.replace(bug.sound, bug.buggy), bug.function.__globals__, made)
    monkeypatch.setattr(bug.function, "__code__", made[bug.function.__name__].__code__)


def catches(seed, bug):
    """A crash is no catch, and fails the test."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        plant(monkeypatch, bug)
        try:
            simulate(seed)
        except Broken as error:
            return str(error).startswith(bug.broken)
    return False


@pytest.mark.parametrize("name", BUGS)
def test_a_planted_bug_breaks_its_promise_on_a_seed_that_passes_without_it(name):
    bug = BUGS[name]
    first = FIRST_POOLED_SEED if bug.seed >= FIRST_POOLED_SEED else 0
    seed = next((seed for seed in (bug.seed, *range(first, first + SPARE_SEEDS)) if catches(seed, bug)), None)
    assert seed is not None
    simulate(seed)
