from dataclasses import replace

from runyard.core.history import Decision, InstanceRecord, JobRecord, RunnerEvent
from runyard.core.jobs import Job, JobStatus
from runyard.core.reasons import Reason
from runyard.store.history import History


def test_an_instance_keeps_its_newest_state_until_its_end_is_too_old(database):
    history = History(database)
    launched = InstanceRecord("i-1", "big", "c7i.xlarge", True, 0.08, 2, 100.0)
    ended = replace(launched, ready_at=160.0, ended_at=900.0, reason=Reason.OPERATOR)
    alive = replace(launched, id="i-2", launched_at=50.0)
    history.append([launched, alive, ended])
    history.append([launched])
    assert history.instances(since=900) == [alive, ended]
    assert history.instances(since=901) == [alive]
    history.prune(now=1000 + 86400, keep_days=1)
    assert history.instances(since=0) == [alive]


def test_a_jobs_usual_duration_is_the_median_of_its_successes(database):
    history = History(database)
    history.append(
        [
            JobRecord(Job(n, "a/b", 1, 1, "test", "CI", frozenset(), JobStatus.COMPLETED, 0, 10, 10 + s, end))
            for n, (s, end) in enumerate([(50, "success"), (60, "success"), (900, "success"), (1, "failure")])
        ]
    )
    assert history.usual_durations() == {("a/b", "CI", "test"): 60}


def test_decisions_are_found_by_action_the_newest_first(database):
    history = History(database)
    made = [Decision(at, action, Reason.OPERATOR) for at, action in enumerate(["a", "b", "c", "a", "b"])]
    history.append([*made, RunnerEvent(9, "a", Reason.OPERATOR, "r")])
    assert history.decisions(["a", "b"], since=1, limit=10) == [made[4], made[3], made[1]]
    assert history.decisions(["a", "b"], since=0, limit=1) == [made[4]]
