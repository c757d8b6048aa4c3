"""Which runs are run again, told in the times and conclusions that GitHub gives."""

from itertools import count

import pytest

from runyard.core.reasons import Reason
from runyard.core.reruns import EndedJob, RunEnding, judge

LOST = {"lost": 100.0}
_ids = count()


def job(name, conclusion="failure", runner="other", created=0, ended=700, failed=None, step_s=1):
    return EndedJob(
        next(_ids), name, conclusion, runner, created, created + 5, ended, failed, failed and step_s
    )


KILLED = job("test", runner="lost")


def verdict(*jobs, attempt=1, conclusion="failure", superseded=False):
    found = judge(RunEnding(attempt, conclusion, jobs, superseded), LOST, max_attempt=3)
    return [each.name for each in found.killed], found.refusal


@pytest.mark.parametrize(
    "others",
    [
        [],
        [job("lint", "success"), job("deploy", "skipped", created=700)],
        [job("gate", created=701, ended=710, failed=709)],
        [job("leg", "cancelled", ended=715), job("gate", created=716, ended=725, failed=724)],
        [job("slow", "success", ended=2000), job("gate", created=2001, ended=2010, failed=2009)],
        [job("gate", created=701, ended=710, failed=709), job("last", created=711, ended=720, failed=719)],
        [job("lint", "success", ended=90), job("gate", created=701, ended=890, failed=889, step_s=170)],
    ],
    ids=["alone", "skipped", "gate", "fail-fast", "late gate", "two gates", "slow gate"],
)
def test_what_failed_because_of_the_kill_does_not_stop_a_rerun(others):
    assert verdict(KILLED, *others) == (["test"], None)


@pytest.mark.parametrize(
    "others",
    [
        [job("own", ended=50, failed=49)],
        [job("own", ended=900, failed=899)],
        [job("own", runner="lost", ended=90, failed=89)],
        [job("own", "cancelled", ended=300)],
        [job("own", "cancelled", ended=5000)],
        [job("own", created=701, ended=1500, failed=1499)],
        [job("slow", "success", ended=2000), job("own", created=1000, ended=1010, failed=1009)],
        [job("build", "success", ended=900), job("own", created=901, ended=940, failed=939, step_s=25)],
        [job("build", "success", ended=702), job("own", created=703, ended=800, failed=799)],
    ],
    ids=[
        *("before", "after", "on the lost runner", "timed out", "timed out later", "long", "needs another"),
        *("a short last deploy", "a deploy released with the kill"),
    ],
)
def test_a_job_that_failed_by_itself_stops_it(others):
    assert verdict(KILLED, *others) == (["test"], Reason.OWN_FAILURE)


def test_a_step_that_the_shutdown_failed_is_still_a_kill():
    assert verdict(job("test", runner="lost", ended=130, failed=120)) == (["test"], None)


@pytest.mark.parametrize(
    "suspect",
    [
        job("test", "success", "lost"),
        job("test", "cancelled", "lost"),
        job("test", runner="lost", failed=60),
        job("test", runner="lost", ended=99),
    ],
    ids=["finished in time", "cancelled", "had failed a step already", "was over already"],
)
def test_a_job_on_a_lost_runner_was_not_always_killed(suspect):
    assert verdict(suspect) == ([], None)


def test_a_job_that_the_shutdown_cancelled_is_killed_and_its_run_is_repeated_only_if_that_failed():
    stopped = job("test", "cancelled", "lost", ended=130)
    for conclusion, refusal in (("failure", None), ("cancelled", Reason.RUN_CANCELLED)):
        found = judge(RunEnding(1, conclusion, (stopped,), False), LOST, 3, {stopped.id})
        assert (found.killed, found.refusal) == ((stopped,), refusal)


def test_a_cancelled_or_superseded_run_or_one_at_the_cap_is_left():
    assert verdict(KILLED, conclusion="cancelled") == (["test"], Reason.RUN_CANCELLED)
    assert verdict(KILLED, superseded=True) == (["test"], Reason.SUPERSEDED)
    assert verdict(KILLED, attempt=2) == (["test"], None)
    assert verdict(KILLED, attempt=3) == (["test"], Reason.RERUN_CAP)
