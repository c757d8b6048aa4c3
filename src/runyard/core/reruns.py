"""Whether a run that lost a runner should be run again.

GitHub re-runs every failed job of a run, so one job that failed by itself rules out the whole run.
"""

from collections.abc import Collection, Mapping

from runyard.core.reasons import Reason
from runyard.core.values import value

CLOCK_SLACK_S = 2.0  # GitHub's times are in whole seconds
RELEASED_WITHIN_S = 15.0  # a job appears this soon after the last one that it needs has ended
CANCELLED_WITHIN_S = 330.0  # GitHub gives a cancelled job five minutes to stop
LONGEST_GATE_S = 300.0
LONGEST_CHECK_S = 60.0  # a job that only looks at how the others ended


@value
class EndedJob:
    id: int
    name: str
    conclusion: str
    runner_name: str
    created_at: float
    started_at: float | None
    completed_at: float
    step_failed_at: float | None = None  # when the first step that concluded `failure` ended
    failed_step_s: float | None = None  # and how long that step took


@value
class RunEnding:
    """The latest attempt of a run that has completed."""

    attempt: int
    conclusion: str
    jobs: tuple[EndedJob, ...]
    superseded: bool  # its workflow has run since, for the same event and the same branch or pull request


@value
class Judgement:
    killed: tuple[EndedJob, ...]
    refusal: Reason | None = None
    detail: str = ""


def judge(
    run: RunEnding, lost_from: Mapping[str, float], max_attempt: int, shut_down: Collection[int] = ()
) -> Judgement:
    """`lost_from` has, by runner, the time from which a failure is put down to its loss.

    `shut_down` has the jobs that ended as their instance did. GitHub may call those cancelled, not failed.
    """
    killed = tuple(job for job in run.jobs if _was_killed(job, lost_from, job.id in shut_down))
    if not killed:
        return Judgement(())
    if run.superseded:
        return Judgement(killed, Reason.SUPERSEDED)
    if run.conclusion == "cancelled":
        return Judgement(killed, Reason.RUN_CANCELLED)
    if culprit := _failed_by_itself(run, killed):
        return Judgement(killed, Reason.OWN_FAILURE, culprit.name)
    if run.attempt >= max_attempt:
        return Judgement(killed, Reason.RERUN_CAP, f"attempt {run.attempt}")
    return Judgement(killed)


def _was_killed(job: EndedJob, lost_from: Mapping[str, float], shut_down: bool) -> bool:
    """The lost runner comes first: a hard kill leaves no mark on any step, and a shutdown can fail one."""
    since = lost_from.get(job.runner_name)
    harmed = job.conclusion == "failure" or (shut_down and job.conclusion == "cancelled")
    if since is None or not harmed or job.completed_at < since:
        return False
    return job.step_failed_at is None or job.step_failed_at >= since


def _failed_by_itself(run: RunEnding, killed: tuple[EndedJob, ...]) -> EndedJob | None:
    """GitHub does not say what a job needs, so that is read from when it appeared."""
    victims = list(killed)
    others = [job for job in run.jobs if job not in killed and job.conclusion not in _HARMLESS]
    for job in sorted(others, key=lambda job: job.completed_at):
        excused = (
            _was_cut_short(job, victims) if job.conclusion == "cancelled" else _is_gate(job, run, victims)
        )
        if not excused:
            return job
        victims.append(job)
    return None


_HARMLESS = ("success", "skipped", "neutral")


def _was_cut_short(job: EndedJob, victims: list[EndedJob]) -> bool:
    """As `fail-fast` does to a matrix. One that was cancelled at any other time has timed out."""
    return any(
        -CLOCK_SLACK_S <= job.completed_at - each.completed_at <= CANCELLED_WITHIN_S for each in victims
    )


def _is_gate(job: EndedJob, run: RunEnding, victims: list[EndedJob]) -> bool:
    """Whether it waited for a victim. Where another job may have released it, it must have done no work."""
    took_s = job.completed_at - (job.started_at or job.completed_at)
    earlier = [each for each in run.jobs if each.created_at < job.created_at - CLOCK_SLACK_S]
    by_victim = {
        each in victims
        for each in (*victims, *earlier)
        if each.conclusion != "skipped"
        and -CLOCK_SLACK_S <= job.created_at - each.completed_at <= RELEASED_WITHIN_S
    }
    if by_victim == {True}:
        return took_s <= LONGEST_GATE_S
    if took_s > LONGEST_CHECK_S or job.failed_step_s is None or job.failed_step_s > CLOCK_SLACK_S:
        return False
    waited_for_all = all(each.completed_at <= job.created_at + CLOCK_SLACK_S for each in earlier)
    follows_victim = any(each.completed_at <= job.created_at for each in victims)
    return True in by_victim or (waited_for_all and follows_victim)
