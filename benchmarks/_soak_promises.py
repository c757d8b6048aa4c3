"""The nine promises of ARCHITECTURE.md, checked against what GitHub, the jobs and the logs have to say."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate

from benchmarks import Figures
from benchmarks._soak_faults import DELETIONS, Faults
from benchmarks._soak_rig import (
    ANOTHER_FLEETS,
    DRAINED_BY_HAND,
    LANE,
    LANE_SLOTS,
    PUBLIC_REPO,
    REAL,
    SLOTS,
    STANDING,
    STUDIO,
    Rig,
)
from benchmarks._soak_work import Reader, Work
from runyard.core.reasons import Reason
from runyard.sandbox.model import Conclusion, Killer
from runyard.sandbox.views import JobView

RACE_S = 5  # a job that is younger may have come after its host's last look
LONGEST_WAIT_S = 600  # with so few runs open at once, a slot comes free for each far sooner
LONGEST_LIMBO_S = 600
REASONS = {reason.value for reason in Reason}


class Registrations:
    """Watches GitHub's list for single-use runners that are neither online nor at work."""

    def __init__(self, rig: Rig) -> None:
        self.names: set[str] = set()
        self.longest_limbo_s = 0.0
        self.deletions: set[tuple[int, float]] = set()  # by runner, and when each call arrived
        self._sandbox = rig.sandbox
        self._limbo_since: dict[str, float] = {}
        self._looked_at = 0.0

    def look(self) -> None:
        now = time.time()
        ours = [each for each in self._sandbox.runners() if each.ephemeral and each.name != ANOTHER_FLEETS]
        self.names |= {each.name for each in ours}
        limbo = [each.name for each in ours if not each.online and each.job_id is None]
        self._limbo_since = {name: self._limbo_since.get(name, now) for name in limbo}
        self.longest_limbo_s = max(self.longest_limbo_s, now - min(self._limbo_since.values(), default=now))
        for call in self._sandbox.calls(DELETIONS, since=self._looked_at):
            self.deletions.add((int(call.path.rpartition("/")[2]), call.at))
        self._looked_at = now


class Promises:
    """For when the work has ended."""

    def __init__(self, rig: Rig, work: Work, faults: Faults, reader: Reader, seen: Registrations) -> None:
        self._rig, self._work, self._reader, self._seen = rig, work, reader, seen
        self.jobs = rig.sandbox.jobs()
        self._started = [job for job in self.jobs if job.started_at]
        self._marks = {job.id: work.marks(job.key) for job in self.jobs}
        self._victims = {
            job.id for job in self._started for name, at in faults.killed if _was_hit(job, name, at)
        }
        self._left_alone = [
            job for job in self._started if job.run_id not in work.cancelled and job.id not in self._victims
        ]
        self._races = {job.id for job in self._left_alone if self._lost_race(job)}

    def breaches(self) -> list[str]:
        checks = (
            self._no_job_is_ended,
            self._slots_hold,
            self._jobs_are_served,
            self._others_are_untouched,
            self._unknown_is_not_idle,
            self._limbo_ends,
            self._hook_exits_0,
            self._all_has_a_reason,
            self._no_credential_no_public_job,
        )
        found = [f"promise {number}: {each}" for number, check in enumerate(checks, 1) for each in check()]
        return found + [
            f"{name} logged a traceback" for name, host in self._rig.hosts.items() if "Traceback" in host.log
        ]

    def figures(self) -> Figures:
        waits_s = sorted(job.started_at - job.queued_at for job in self._started)
        return {
            "queued (jobs)": len(self.jobs),
            "run (jobs)": len(self._started),
            "  on standing runners (jobs)": sum(job.runner_name in STANDING for job in self._started),
            "  on GitHub's own runner (jobs)": sum(REAL in job.labels for job in self._started),
            "cancelled (jobs)": sum(job.conclusion is Conclusion.CANCELLED for job in self.jobs),
            "whose runner was killed (jobs)": len(self._victims),
            "ended in a race with a DELETE (jobs)": len(self._races),
            "delayed in one (jobs)": sum(bool(job.beaten) for job in self.jobs),
            "DELETEs (calls)": len(self._seen.deletions),
            "wait, median (s)": waits_s[len(waits_s) // 2],
            "wait, longest (s)": waits_s[-1],
            "a registration offline, longest (s)": self._seen.longest_limbo_s,
        } | {f"most at once on {place} (jobs)": most for place, (most, _) in self._crowds().items()}

    def _no_job_is_ended(self) -> Iterator[str]:
        for job in self._left_alone:
            marks = self._marks[job.id]
            if job.id not in self._races and (job.killed_by or (marks.began_at and not marks.ended_at)):
                yield f"a running job was ended: {job}"

    def _slots_hold(self) -> Iterator[str]:
        for place, (most, slots) in self._crowds().items():
            if most > slots:
                yield f"{most} jobs ran at once on {place}, which has {slots} slots"

    def _jobs_are_served(self) -> Iterator[str]:
        for job in self.jobs:
            waited_s = (job.started_at or job.ended_at or math.inf) - job.queued_at
            if waited_s > LONGEST_WAIT_S:
                yield f"a job waited {waited_s:.0f} s: {job}"

    def _others_are_untouched(self) -> Iterator[str]:
        rig = self._rig
        listed = {runner.name: runner for runner in rig.sandbox.runners()}
        for name in {ANOTHER_FLEETS, DRAINED_BY_HAND, rig.stranger.folder.name, *STANDING} - listed.keys():
            yield f"the registration {name} is gone"
        if rig.stranger.process.poll() is not None:
            yield "a runner that was not adopted was stopped"
        for path in (*rig.keepsakes, rig.standing_dir / DRAINED_BY_HAND / ".drain"):
            if not path.exists():
                yield f"{path} is gone"
        if any(job.runner_name == DRAINED_BY_HAND for job in self._started):
            yield "a runner that an operator had drained took a job"

    def _unknown_is_not_idle(self) -> Iterator[str]:
        """Whether or not GitHub refused the call."""
        by_runner = {job.runner_id: job for job in self._left_alone}
        for runner_id, at in self._seen.deletions:
            if job := by_runner.get(runner_id):
                marks = self._marks[job.id]
                if (marks.began_at or math.inf) + RACE_S < at < (marks.ended_at or math.inf):
                    yield f"a DELETE was sent for a runner at work: {job}"

    def _limbo_ends(self) -> Iterator[str]:
        """A registration made with no stored intent would be forgotten in a crash, and stay."""
        if self._seen.longest_limbo_s > LONGEST_LIMBO_S:
            yield f"a registration stayed offline for {self._seen.longest_limbo_s:.0f} s"

    def _hook_exits_0(self) -> Iterator[str]:
        """A hook that does not fails its job, and is all that can fail one whose step passes."""
        for job in self._left_alone:
            is_failure = job.conclusion is Conclusion.FAILURE and not job.killed_by
            if is_failure and not (job.key in self._work.failing and self._marks[job.id].ended_at):
                yield f"a job failed, and not by its step: {job}"

    def _all_has_a_reason(self) -> Iterator[str]:
        explained = set()
        for line in self._rig.yard.log.splitlines():
            with suppress(json.JSONDecodeError):
                entry = json.loads(line)
                if entry.get("reason") in REASONS:
                    explained.add(entry.get("runner"))
                elif "runner" in entry and "host" in entry and entry["event"] != "admission":
                    yield f"a line of the log has no reason code: {line}"
        names = self._seen.names | {job.runner_name for job in self._started}
        for name in names - explained - {*STANDING}:
            yield f"the log gives no reason for the runner {name}"
        for reason in self._reader.reasons - REASONS:
            yield f"a waiting job had the reason {reason}"

    def _no_credential_no_public_job(self) -> Iterator[str]:
        secrets = self._rig.secrets()
        for job in self._started:
            if any(each in self._marks[job.id].environment for each in (*secrets, "JITCONFIG")):
                yield f"a job's environment held a credential: {job}"
            if job.repo == PUBLIC_REPO:
                yield f"a public repository's job ran: {job}"
        for name, host in self._rig.hosts.items():
            if any(map(host.log.__contains__, secrets)):
                yield f"the log of {name} holds a credential"

    def _lost_race(self, job: JobView) -> bool:
        return job.killed_by is Killer.DELETE and job.ended_at - job.started_at < RACE_S

    def _crowds(self) -> dict[str, tuple[int, int]]:
        """For each host and lane: the most steps that ran at once, and its slots."""
        changes = defaultdict(list)
        for job in self._started:
            marks = self._marks[job.id]
            if marks.ended_at and job.id not in self._victims:  # a step can outlive its killed Worker
                host = STUDIO if job.runner_name in STANDING else job.runner_name.split("-")[2]
                places = [(host, SLOTS[host])] + [(f"{host}'s lane", LANE_SLOTS)] * (LANE in job.labels)
                for place in places:
                    changes[place] += [(marks.began_at, 1), (marks.ended_at, -1)]
        return {
            place: (max(accumulate(change for _, change in sorted(steps))), slots)
            for (place, slots), steps in sorted(changes.items())
        }


def _was_hit(job: JobView, runner: str, at: float) -> bool:
    """A single-use runner's Worker can still take up a job that its listener had asked for."""
    if job.runner_name != runner:
        return False
    return runner not in STANDING or job.started_at <= at <= (job.ended_at or math.inf)
