"""An operator's commands."""

from runyard import admission
from runyard.core.commands import (
    AddRunner,
    DrainHost,
    Migrate,
    Refused,
    RemoveHost,
    Reply,
    ResumeHost,
    TendRunner,
)
from runyard.core.facts import Commanded
from runyard.core.fleet import Fleet
from runyard.core.history import Decision
from runyard.core.jobs import is_repo
from runyard.core.model import Host, Role, Standing
from runyard.core.reasons import Reason
from runyard.core.record import errands, health, pool_commands, roles, runners, standing
from runyard.core.standing import Errand, Task


def commanded(fleet: Fleet, fact: Commanded) -> None:
    try:
        lines = _obey(fleet, fact)
    except Refused as refusal:
        fleet.outcome.replies[fact.id] = Reply(False, (str(refusal),))
        return
    if lines:
        fleet.outcome.replies[fact.id] = Reply(True, tuple(lines))


def _obey(fleet: Fleet, fact: Commanded) -> list[str]:
    """No lines means that the reply comes when a host has done its part."""
    match command := fact.command:
        case DrainHost() | ResumeHost():
            return _drain_host(fleet, _host(fleet, command.host), isinstance(command, DrainHost))
        case RemoveHost():
            return _remove_host(fleet, _host(fleet, command.host), command.force)
        case AddRunner():
            return _add_runner(fleet, command, fact.id)
        case TendRunner():
            return _tend_runner(fleet, _runner(fleet, command.runner), command.errand, fact.id)
        case Migrate():
            return _migrate(fleet, command.scope.lower(), command.undo)
        case _:
            return pool_commands.obey(fleet, command)


def _decided(fleet: Fleet, action: str, runner: str = "", host: str = "", scope: str = "") -> None:
    fleet.outcome.history.append(Decision(fleet.now, action, Reason.OPERATOR, runner, host, scope))


def _host(fleet: Fleet, name: str) -> Host:
    if name.lower() not in fleet.hosts:
        raise Refused(f"There is no host {name!r}. The hosts are: {', '.join(sorted(fleet.hosts))}.")
    if name.lower() in fleet.instances:
        raise Refused(f"{name} is an instance of a pool. See `runyard pool retire`.")
    return fleet.hosts[name.lower()]


def _runner(fleet: Fleet, text: str) -> Standing:
    found = [
        runner
        for runner in fleet.standing.values()
        if runner.seen and (text.lower() in (runner.key, runner.name.lower()) or text == runner.seen.folder)
    ]
    if not found:
        raise Refused(f"No standing runner of this fleet is called {text!r}. See `runyard runner list`.")
    if len(found) > 1:
        keys = ", ".join(sorted(runner.key for runner in found)[:10])
        raise Refused(f"{len(found)} runners answer to {text!r}. Name one in full: {keys}.")
    return found[0]


def _drain_host(fleet: Fleet, host: Host, drain: bool) -> list[str]:
    fleet.mark(f"drain {host.name}", fleet.now if drain else None)
    _decided(fleet, "drain-host" if drain else "resume-host", host=host.name)
    health.assess(fleet, host)
    standing.host_changed(fleet, host)
    fleet.rerole.update(dict.fromkeys(sorted(fleet.migrated)))  # a drained host is no place for a fallback
    if not drain:
        return [f"{host.name} takes jobs again."]
    return [f"{host.name} takes no new job until `runyard host resume {host.name}`. Jobs on it: {host.jobs}."]


def _remove_host(fleet: Fleet, host: Host, force: bool) -> list[str]:
    if host.used[admission.HOST] and not force:
        raise Refused(
            f"{host.name} still has {host.used[admission.HOST]} jobs or runners. Drain it and wait, "
            "or pass --force to forget them; that ends none of them."
        )
    for runner in list(host.runners.values()):
        runners.forget(fleet, runner)
    for each in list(host.standing.values()):
        standing.drop(fleet, each)
    for task_id in [task_id for task_id, pending in fleet.errands.items() if pending.host is host]:
        errands.finish(fleet, task_id, "", f"{host.name} was removed.")
    standing.note_adopted(fleet, host.name, set())
    health.drop_host(fleet, host)
    _decided(fleet, "remove-host", host=host.name)
    still_listed = (
        [f"Take {host.name} out of tiers.order too."] if host.name in fleet.policy.tier_order else []
    )
    return [f"Removed {host.name}.", *still_listed]


def _add_runner(fleet: Fleet, command: AddRunner, command_id: int) -> list[str]:
    scope = command.scope.lower()
    if not roles.is_watched(fleet, scope):
        raise Refused(f"runyard does not serve {scope}. Add it to github.repos or github.orgs first.")
    repo = fleet.repos.get(scope)
    if is_repo(scope) and (repo is None or (repo.public and not fleet.serves(scope))):
        raise Refused(f"{scope} is public or unknown. A public one must be named in github.allow_public.")
    hosts = (
        [_host(fleet, command.host)]
        if command.host
        else [host for host in fleet.tiers if host.spec.slots and not host.instance]
    )
    host = next((host for host in hosts if host.up), None)
    if host is None:
        raise Refused(f"{command.host or 'No host with slots'} is {'not ' if command.host else ''}in touch.")
    like = next((runner.key for runner in host.standing.values() if runner.scope == scope), "")
    labels = frozenset(label.lower() for label in command.labels)
    task = Task("", Errand.ADD, like, scope, command.name, labels, command.supervisor)
    _decided(fleet, "add-runner", command.name, host.name, scope)
    errands.begin(fleet, host, task, command_id)
    return []


def _tend_runner(fleet: Fleet, runner: Standing, errand: Errand, command_id: int) -> list[str]:
    host = runner.host
    if host is None or not host.up:
        raise Refused(f"{runner.host_name} is not in touch. Run this on that machine, or once it is back.")
    if errand is Errand.ADD or runner.removal is not None:
        raise Refused(f"{runner.key} is being removed." if runner.removal else "That runner exists already.")
    if errand is Errand.RESUME and runner.owner and not runner.drained_by_another:
        raise Refused(f"runyard keeps {runner.key} drained [{runner.wanted}]. See `runyard runner list`.")
    _decided(fleet, f"{errand}-runner", runner.name, host.name, runner.scope)
    if errand is not Errand.REMOVE:
        errands.begin(fleet, host, Task("", errand, runner.key, runner.scope), command_id)
        return []
    errands.remove(fleet, runner, None if runner.is_busy else command_id)
    return [f"{runner.key} has a job, and will be removed when that ends."] if runner.is_busy else []


def _migrate(fleet: Fleet, scope: str, undo: bool) -> list[str]:
    ours = [runner for runner in fleet.standing_in.get(scope, {}).values() if runner.host]
    if undo and scope not in fleet.migrated:
        raise Refused(f"{scope} is not migrated.")
    if not undo and not (ours and roles.is_watched(fleet, scope)):
        raise Refused(f"{scope} is not served here, or has no standing runner. See `runyard runner list`.")
    if not undo and any(runner.registered is None for runner in ours):
        raise Refused(f"GitHub has not yet given the labels of {scope}'s runners. See `runyard status`.")
    fleet.mark(f"migrated {scope}", None if undo else fleet.now)
    fleet.migrated = fleet.migrated - {scope} if undo else fleet.migrated | {scope}
    fleet.rematch = True
    fleet.review.update(dict.fromkeys(fleet.spare.get(scope, ())))
    roles.assign_roles(fleet, scope)
    _decided(fleet, "undo-migrate" if undo else "migrate", scope=scope)
    if undo:
        return [f"{scope} is served by its standing runners again."]
    return [f"{scope} now gets single-use runners.", *map(_fate, ours)]


def _fate(runner: Standing) -> str:
    where = f"  {runner.name} on {runner.host_name}"
    if runner.role is Role.FALLBACK:
        return f"{where} is parked, and comes back by itself if the controller goes silent."
    if runner.role is Role.MIGRATED:
        return f"{where} stops once it is idle. `runyard runner remove` takes it away for good."
    lacking = (runner.labels or frozenset()) - (runner.host.spec.labels if runner.host else frozenset())
    return (
        f"{where} stays online: no host offers its labels. Add {', '.join(sorted(lacking))} to host.labels."
    )
