"""A history as a scenario reads it, and which of its jobs a setup can run."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cache

from runyard.config.scenario import ReplayTable
from runyard.core.jobs import owner_of
from runyard.replay.trace import TraceJob
from runyard.replay.whatif.setup import Setup

ANY_RUNNER = ("self-hosted",)
UNMANAGED = "(unmanaged)"  # in place of a host's name, for runners that are somebody else's

Kind = tuple[str, tuple[str, ...]]  # a repo, and the labels that a job asks for


class LeftOut(StrEnum):
    NEVER_STARTED = "never_started"
    UNFINISHED = "unfinished"
    NO_HOST_FITS = "no_host_fits"


@dataclass(frozen=True, slots=True)
class Reading:
    jobs: list[TraceJob]  # all of them, since one that is left out may hold others back
    repos: list[str]
    hosts_for: dict[Kind, list[str]]  # in tier order

    def left_out(self, job: TraceJob) -> LeftOut | None:
        if job.started_at is None:
            return LeftOut.NEVER_STARTED
        if job.completed_at is None:
            return LeftOut.UNFINISHED
        return None if self.hosts_for[job.repo, job.labels] else LeftOut.NO_HOST_FITS

    def plays(self, job: TraceJob) -> bool:
        return self.left_out(job) is None

    def unfit_labels(self) -> Counter[tuple[str, ...]]:
        return Counter(job.labels for job in self.jobs if self.left_out(job) is LeftOut.NO_HOST_FITS)


def read_for(setup: Setup, recorded: Sequence[TraceJob]) -> Reading:
    jobs = _as_read(recorded, setup.table)
    repos = sorted({job.repo for job in jobs})
    offers: dict[
        str, set[tuple[str, frozenset[str]]]
    ] = {}  # by scope: a host, and a standing runner's labels
    adopted = set()
    for machine in setup.machines:
        for runner in setup.standing_on(machine, repos):
            offers.setdefault(runner.scope, set()).add((machine.spec.name, machine.labels_of(runner)))
            if runner.adopted:
                adopted.add(runner.scope)
    for runner in setup.unmanaged:
        offers.setdefault(runner.scope, set()).add((UNMANAGED, runner.labels or frozenset()))

    def hosts_for(repo: str, labels: frozenset[str]) -> list[str]:
        scopes = (repo, owner_of(repo))
        found = {host for scope in scopes for host, offered in offers.get(scope, ()) if labels <= offered}
        if adopted.isdisjoint(scopes):
            allowed = setup.policy.terms(repo, labels).hosts
            specs = (machine.spec for machine in setup.machines)
            able = {spec.name for spec in specs if spec.slots and labels <= spec.labels}
            able.update(pool.name for pool in setup.policy.pools if pool.max and labels <= pool.labels)
            found |= able if allowed is None else able & allowed
        return [name for name in (*setup.slots, UNMANAGED) if name in found]

    kinds = dict.fromkeys((job.repo, job.labels) for job in jobs)
    return Reading(jobs, repos, {kind: hosts_for(kind[0], frozenset(kind[1])) for kind in kinds})


def _as_read(recorded: Sequence[TraceJob], table: ReplayTable) -> list[TraceJob]:
    @cache
    def repo_of(written: str, workflow: str) -> str:
        owner, _, name = written.lower().partition("/")
        repo = f"{owner or '-'}/{name.replace('/', '-') or '-'}"
        return f"{repo}@{workflow.lower().replace('/', '-')}" if table.repo_per_workflow else repo

    return [
        TraceJob(
            job.job_id,
            job.run_id,
            repo_of(job.repo, job.workflow),
            job.workflow,
            job.name,
            ANY_RUNNER if table.ignore_labels else job.labels or ANY_RUNNER,
            job.queued_at,
            job.started_at,
            job.completed_at,
            job.conclusion,
        )
        for job in recorded
    ]
