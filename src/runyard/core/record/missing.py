"""Lost runners whose jobs are still to be found, kept across restarts."""

from runyard.core.fleet import Fleet
from runyard.core.rental import Missing


def _key(runner: str, lost: Missing) -> str:
    return f"missing {runner} {lost.scope} {lost.since!r}"


def restore(fleet: Fleet) -> None:
    for key, at in fleet.marks.items():
        if key.startswith("missing "):
            _, runner, scope, since = key.split()
            fleet.missing[runner] = Missing(scope, float(since), at)


def add(fleet: Fleet, runner: str, lost: Missing) -> None:
    fleet.missing[runner] = lost
    fleet.mark(_key(runner, lost), lost.noticed_at)


def drop(fleet: Fleet, runner: str) -> None:
    if lost := fleet.missing.pop(runner, None):
        fleet.mark(_key(runner, lost), None)
