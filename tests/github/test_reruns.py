"""Runs that lose a runner, read from the sandbox and put before the core's judge."""

import pytest

from runyard.core.calls import ReadEnding, Rerun
from runyard.core.facts import RerunAccepted
from runyard.core.reasons import Reason
from runyard.core.reruns import judge
from runyard.sandbox.model import JobSpec
from tests.github.calls import REPO, answer, failure, register

pytestmark = pytest.mark.anyio

GATE = JobSpec("gate", needs=("build", "test"), gate=True, hosted=True)


async def start(github, sandbox, name):
    job = sandbox.play_runner((await answer(github, register(name))).github_id)
    sandbox.report_step(job.id, 1)
    return job


async def ending(github, run):
    return (await answer(github, ReadEnding(REPO, run.id))).ending


@pytest.mark.parametrize("signalled", [False, True])
async def test_a_lost_job_is_run_again_with_the_leg_and_the_gate_that_it_took_down(
    github, sandbox, signalled
):
    sandbox.set_quirks(signalled_job_fails_s=0, dead_runner_online_s=0, dead_runner_busy_s=0)
    legs = [JobSpec("test", name=f"test {number}", fail_fast=True) for number in (1, 2)]
    run = sandbox.queue_run(REPO, [JobSpec("build"), *legs, GATE])
    sandbox.finish_job((await start(github, sandbox, "builder")).id)
    victim = await start(github, sandbox, "spot")

    spent, read = await github.perform(ReadEnding(REPO, run.id))
    assert (spent.requests, read.ending, read.attempt) == (1, None, 1)
    assert (await failure(github, Rerun(REPO, run.id))).reason is Reason.GITHUB_ERROR

    sandbox.lose_runner(victim.runner_id, signalled)
    ended = await ending(github, run)
    assert [job.conclusion for job in ended.jobs] == ["success", "failure", "cancelled", "failure"]
    assert [job.step_failed_at is not None for job in ended.jobs] == [False, False, False, True]
    judgement = judge(ended, {"spot": 0}, max_attempt=3)
    assert ([job.id for job in judgement.killed], judgement.refusal) == ([victim.id], None)

    assert isinstance(await answer(github, Rerun(REPO, run.id)), RerunAccepted)
    for name in ("second", "third"):
        sandbox.finish_job((await start(github, sandbox, name)).id)
    ended = await ending(github, run)
    assert (ended.attempt, ended.conclusion, len(ended.jobs)) == (2, "success", 4)


async def test_a_cancelled_run_stays_cancelled_though_its_gate_fails(github, sandbox):
    run = sandbox.queue_run(REPO, [JobSpec("build"), JobSpec("test"), GATE])
    sandbox.lose_runner((await start(github, sandbox, "spot")).runner_id)
    assert len(sandbox.fail_lost_jobs()) == 1
    sandbox.cancel(run.id)
    ended = await ending(github, run)
    assert [job.conclusion for job in ended.jobs] == ["failure", "cancelled", "failure"]
    assert judge(ended, {"spot": 0}, max_attempt=3).refusal is Reason.RUN_CANCELLED


async def test_only_a_later_run_of_the_same_branch_and_event_supersedes_a_run(github, sandbox):
    pull = {"event": "pull_request", "branch": "fix/a&b", "fork": "octo"}
    cases = [
        ({}, {}, True),
        ({}, {"branch": "other"}, False),
        ({}, {"workflow": "docs"}, False),
        ({}, {"event": "pull_request"}, False),
        (pull, pull, True),
        (pull, pull | {"fork": "hubot"}, False),
        (pull, pull | {"fork": ""}, False),
        ({"event": "workflow_dispatch"}, {"event": "workflow_dispatch"}, True),
        ({"event": "issue_comment"}, {"event": "issue_comment"}, False),
    ]
    for first, second, superseded in cases:
        run = sandbox.queue_run(REPO, [JobSpec()], **first)
        sandbox.queue_run(REPO, [JobSpec()], cancel_in_progress=True, **second)
        if sandbox.run(run.id).conclusion != "cancelled":
            sandbox.cancel(run.id)
        assert (await ending(github, run)).superseded == superseded, (first, second)


async def test_a_rerun_without_the_right_to_write_names_the_permission(connect, sandbox):
    run = sandbox.queue_run(REPO, [JobSpec()])
    sandbox.cancel(run.id)
    problem = await failure(await connect(sandbox.add_token({"actions": "read"})), Rerun(REPO, run.id))
    assert problem.reason is Reason.MISSING_PERMISSION
    assert "Actions: write" in problem.detail
