"""Which run each runner works for, where its loss would matter.

A run that ends while we are down is never listed again, so only this leads from a dead runner to its job.
"""

from runyard.core.fleet import Fleet
from runyard.core.jobs import Job
from runyard.core.model import Runner
from runyard.core.rental import Posting


def _key(runner: str, posting: Posting) -> str:
    return f"posted {runner} {posting.run_id} {posting.attempt} {posting.repo}"


def restore(fleet: Fleet) -> None:
    for key in fleet.marks:
        if key.startswith("posted "):
            _, runner, run_id, attempt, repo = key.split()
            fleet.postings[runner] = Posting(repo, int(run_id), int(attempt))


def post(fleet: Fleet, runner: Runner, job: Job) -> None:
    if runner.host.instance is None and not fleet.policy.reruns.own_hosts:
        return
    posting = Posting.of(job)
    if fleet.postings.get(runner.name) != posting:
        drop(fleet, runner)
        fleet.postings[runner.name] = posting
        fleet.mark(_key(runner.name, posting), fleet.now)


def drop(fleet: Fleet, runner: Runner) -> None:
    if posting := fleet.postings.pop(runner.name, None):
        fleet.mark(_key(runner.name, posting), None)
