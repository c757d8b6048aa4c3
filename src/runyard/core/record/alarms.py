"""What each timer does when its time has come."""

from collections.abc import Callable

from runyard.core.calls import (
    ListJobs,
    ListRepos,
    ListRunners,
)
from runyard.core.fleet import Fleet
from runyard.core.record import (
    calls,
    errands,
    failures,
    health,
    jobs,
    packages,
    repos,
    reruns,
    standing,
)
from runyard.core.timers import Alarm, Timer

FIND_REPOS_EVERY_S = 300.0


def ring(fleet: Fleet, timer: Timer) -> None:
    match timer:
        case Alarm.RUN, int(run_id):
            fleet.want_read(ListJobs(fleet.watches[run_id].repo.name, run_id))
        case Alarm.JOB, int(job_id):
            jobs.rest_over(fleet, job_id)
        case Alarm.RERUN, int(run_id):
            reruns.due(fleet, run_id)
        case alarm, about:
            _RINGS[alarm](fleet, str(about))


def _review(fleet: Fleet, runner: str) -> None:
    fleet.review[runner] = None


def _reorder(fleet: Fleet, host: str) -> None:
    fleet.reorder[host] = fleet.hosts[host]


def _rematch(fleet: Fleet, _: str) -> None:
    fleet.rematch = True


def _repoll(fleet: Fleet, _: str) -> None:
    fleet.repoll = True


def _reconsider_standing(fleet: Fleet, _: str) -> None:
    fleet.rerole.update(dict.fromkeys(fleet.standing_in))
    fleet.rematch = True


def _find_repos(fleet: Fleet, owner: str) -> None:
    fleet.want_read(ListRepos(owner))
    fleet.timers.set((Alarm.REPOS, owner), fleet.now + FIND_REPOS_EVERY_S)


_RINGS: dict[Alarm, Callable[[Fleet, str], None]] = {
    Alarm.MATCH: _rematch,
    Alarm.TIERS: _rematch,
    Alarm.POOLS: _rematch,
    Alarm.POLL: _repoll,
    Alarm.SETTLED: _reconsider_standing,
    Alarm.AIRING: _reconsider_standing,
    Alarm.RUNNER: _review,
    Alarm.ORDERS: _reorder,
    Alarm.REPOS: _find_repos,
    Alarm.PACKAGES: packages.due,
    Alarm.TROUBLE: calls.clear_stale_troubles,
    Alarm.ACCOUNT: failures.unblock,
    Alarm.GLANCE: lambda fleet, repo: repos.glance_due(fleet, fleet.repos[repo]),
    Alarm.SWEEP: lambda fleet, repo: repos.sweep_due(fleet, fleet.repos[repo]),
    Alarm.HOST: lambda fleet, host: health.assess(fleet, fleet.hosts[host]),
    Alarm.RUNNERS: lambda fleet, scope: fleet.want_read(ListRunners(scope)),
    Alarm.STANDING: lambda fleet, key: standing.deadline_passed(fleet, fleet.standing[key]),
    Alarm.ERRAND: lambda fleet, task_id: errands.finish(
        fleet, task_id, "", "The host did not answer in time."
    ),
}
