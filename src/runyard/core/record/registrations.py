"""GitHub's list of runners against our single-use ones: which are left over, and which have vanished."""

from runyard.core.facts import RunnersListed
from runyard.core.fleet import NAME_START, Fleet
from runyard.core.journal import Stage
from runyard.core.model import Runner
from runyard.core.record import instances, runners

LOOK_AGAIN_S = 30.0  # a registration whose call failed can still appear for this long


def listed(fleet: Fleet, fact: RunnersListed, listed_at: float) -> None:
    scope = fact.call.scope
    ours = {each.name: each for each in fact.runners if each.name.startswith(fleet.prefix)}
    for name, each in ours.items():
        if name not in fleet.runners and not each.online and not each.busy:
            runners.add_leftover(fleet, name, scope, each.id)
    for runner in [runner for runner in fleet.runners.values() if runner.scope == scope]:
        found = ours.get(runner.name)
        if runner.stage is Stage.LEFTOVER and runner.github_id is None:
            _leftover_sought(fleet, runner, found.id if found else None, listed_at)
        elif not runner.vouched:
            if runner.verified and runner.since <= listed_at:
                _vouch(fleet, runner, fact)
        elif found is None and runner.verified and runner.since <= listed_at:
            runner.vanished = True
            fleet.review[runner.name] = None
    instances.runners_listed(fleet, scope, ours, listed_at)


def _vouch(fleet: Fleet, runner: Runner, fact: RunnersListed) -> None:
    """A host's credential is good for that host alone, so its word deletes no runner but one named for it."""
    named_for_it = runner.name.startswith(NAME_START) and f"-{runner.host.name}-" in runner.name
    claimed = (runner.name, runner.github_id)
    runner.verified = False
    runner.vouched = named_for_it and any((each.name, each.id) == claimed for each in fact.runners)
    fleet.review[runner.name] = None
    if runner.vouched:
        return
    if runner.stage is Stage.LEFTOVER:
        runners.forget(fleet, runner)
    elif runner.stage is Stage.CHECKING:
        runners.move(fleet, runner, Stage.STOPPING)
        runners.order(fleet, runner)


def _leftover_sought(fleet: Fleet, runner: Runner, github_id: int | None, listed_at: float) -> None:
    if github_id is None and listed_at >= runner.since + LOOK_AGAIN_S:
        runners.forget(fleet, runner)
        return
    runner.verified = False
    if github_id is not None:
        runners.identify(fleet, runner, github_id)
    runner.retry_at = fleet.now if github_id is not None else runner.since + LOOK_AGAIN_S
    fleet.review[runner.name] = None
