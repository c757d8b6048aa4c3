"""Both directions raise `ConfigError` or `HostError`, and neither needs a running daemon."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from runyard.app.adoption.receipt import (
    GITHUB_URL,
    ORGS,
    REPOS,
    Addition,
    DraftOf,
    load_receipt,
    save_receipt,
)
from runyard.app.adoption.report import Fate, Report, Runner, Setting
from runyard.app.adoption.search import Skip, Skipped, find_fleet_env, find_runner_folders, real_path
from runyard.app.service.places import HOST_TABLES, Configs, find_configs
from runyard.config import values
from runyard.config.editing import Draft, editing
from runyard.config.fleet_env import FleetEnv, read_fleet_env
from runyard.config.schema import DEFAULT_GITHUB_URL
from runyard.core.jobs import is_repo, owner_of
from runyard.core.standing import OURS
from runyard.host.errors import HostError, as_host_error
from runyard.host.hook.envfile import EnvFile
from runyard.host.hook.stubs import STAGES, stub_path
from runyard.host.standing import records
from runyard.host.standing.files import RunnerFiles, read_runner
from runyard.host.standing.roll import Enrolled, Roll


def adopt_runners(config: Path | None, tops: Sequence[Path], named_env: Path | None) -> Report:
    configs = find_configs(config)
    report = Report(str(configs.file))
    readable = list(_read(find_runner_folders(tops, report.skipped), report))
    url = _github_of(configs, readable)
    runners = list(_on(url, readable, report))
    if not runners:
        return report
    env_file = real_path(named_env) if named_env else find_fleet_env([runner.folder for runner in runners])
    scopes = {*configs.settings.policy.repos, *(runner.scope for runner in runners)}
    env = read_fleet_env(env_file, scopes) if env_file else FleetEnv()
    # The runners come first, or a running controller would give their repositories single-use ones.
    try:
        with _drafts(configs) as draft_of:
            _enrol(configs, runners, report)
            if report.adopted:
                _configure(configs, draft_of, url, env, report)
    except BaseException:
        new, state_dir = {runner.folder for runner in report.adopted if runner.new}, configs.host.state_dir
        records.disown(state_dir, [each for each in Roll(state_dir).read() if str(each.folder) in new])
        raise
    report.fleet_env = str(env_file) if env_file else None
    report.unconverted = env.unconverted
    report.notes = [*env.notes, *_cautions(find_configs(config))]
    return report


def undo_adoption(config: Path | None, tops: Sequence[Path]) -> Report:
    configs = find_configs(config)
    report = Report(str(configs.file))
    with _drafts(configs) as draft_of:
        receipt = load_receipt(configs.file)
        _release(configs.host.state_dir, tops, report)
        remaining = set(map(str, records.standing_folders(configs.host.state_dir)))
        for addition, removed in receipt.take_back(draft_of, remaining):
            now = None if addition.key in (REPOS, ORGS) else draft_of(addition.key).get(addition.key)
            if removed or now is not None:
                fate = Fate.REMOVED if removed else Fate.KEPT
                report.settings.append(Setting(".".join(addition.key), addition.value, fate, now))
    with as_host_error():
        save_receipt(configs.file, receipt)
        if receipt.made_file and configs.file.exists() and not configs.file.stat().st_size:
            configs.file.unlink()
    return report


@contextmanager
def _drafts(configs: Configs) -> Iterator[DraftOf]:
    with ExitStack() as stack:
        stack.enter_context(as_host_error())
        main = host = stack.enter_context(editing(configs.file))
        if configs.host_file != configs.file:
            host = stack.enter_context(editing(configs.host_file))
        yield lambda key: host if key[0] in HOST_TABLES else main


def _read(folders: list[Path], report: Report) -> Iterator[RunnerFiles]:
    for folder in folders:
        try:
            with as_host_error():
                if not (folder / ".runner").exists():
                    report.skipped.append(
                        Skipped(str(folder), Skip.UNCONFIGURED, "config.sh has not been run")
                    )
                    continue
            runner = read_runner(folder)
            url = values.github_url(runner.github_url)
            (values.exact_repo if is_repo(runner.scope) else values.org)(runner.scope, url)
        except HostError as error:
            report.skipped.append(Skipped(str(folder), Skip.UNREADABLE, str(error)))
        except ValueError as error:
            report.skipped.append(
                Skipped(str(folder), Skip.UNREADABLE, f"its gitHubUrl is unusable: {error}")
            )
        else:
            if runner.ephemeral:
                report.skipped.append(Skipped(str(folder), Skip.EPHEMERAL, "it is gone after one job"))
            else:
                yield runner


def _github_of(configs: Configs, runners: list[RunnerFiles]) -> str:
    """The config's, unless that says nothing of GitHub yet."""
    urls = Counter(values.github_url(runner.github_url) for runner in runners)
    if Draft(configs.file).get(("github",)) or not urls or DEFAULT_GITHUB_URL in urls:
        return configs.settings.github.url
    return urls.most_common(1)[0][0]


def _on(url: str, runners: list[RunnerFiles], report: Report) -> Iterator[RunnerFiles]:
    for runner in runners:
        if values.github_url(runner.github_url) == url:
            yield runner
        else:
            detail = f"it serves {runner.github_url}, and this config {url}: adopt it with another --config"
            report.skipped.append(Skipped(str(runner.folder), Skip.OTHER_GITHUB, detail))


def _enrol(configs: Configs, runners: list[RunnerFiles], report: Report) -> None:
    state_dir = configs.host.state_dir
    known = set(records.standing_folders(state_dir))
    described: dict[RunnerFiles, Runner] = {}
    for runner in _originals(runners, known, report):
        try:
            with as_host_error():
                described[runner] = _describe(runner, new=runner.folder not in known)
        except HostError as error:
            report.skipped.append(Skipped(str(runner.folder), Skip.REFUSED, str(error)))
    # The oldest first, so that it is the instance which the autoscaler never removes.
    refused = records.enrol(state_dir, sorted(described, key=lambda runner: runner.github_id))
    report.skipped += _refusals(refused)
    adopted = (each for runner, each in described.items() if runner.folder not in refused)
    report.adopted = sorted(adopted, key=lambda runner: runner.folder)


def _originals(runners: list[RunnerFiles], known: set[Path], report: Report) -> list[RunnerFiles]:
    """Of two copies, the likelier one: `--replace` leaves the older id dead, and backups get suffixes."""
    originals: dict[str, RunnerFiles] = {}
    for runner in sorted(runners, key=lambda r: (r.folder not in known, -r.github_id, r.folder)):
        if (original := originals.setdefault(runner.key, runner)) is not runner:
            detail = f"it is the same runner as {original.folder}"
            report.skipped.append(Skipped(str(runner.folder), Skip.DUPLICATE, detail))
    return list(originals.values())


def _refusals(refused: dict[Path, str]) -> list[Skipped]:
    return [Skipped(str(folder), Skip.REFUSED, why) for folder, why in refused.items()]


def _describe(runner: RunnerFiles, new: bool) -> Runner:
    env, marker = EnvFile(runner.folder), runner.marker
    hooks = [
        hook
        for stage, name in STAGES.items()
        if (hook := env.get(name)) and hook != str(stub_path(runner.folder, stage))
    ]
    drained_by = (marker.owner or "an operator") if marker and marker.owner not in OURS else None
    return Runner(str(runner.folder), runner.scope, runner.name, runner.supervisor, new, drained_by, hooks)


def _configure(configs: Configs, draft_of: DraftOf, url: str, env: FleetEnv, report: Report) -> None:
    receipt = load_receipt(configs.file)
    for addition, present in _wanted(configs, draft_of, url, env, report.adopted):
        key, draft = ".".join(addition.key), draft_of(addition.key)
        if not configs.has_controller and addition.key[0] not in HOST_TABLES:
            report.settings.append(Setting(key, addition.value, Fate.FOR_CONTROLLER))
        elif present is None:
            receipt.add(draft, addition)
            report.settings.append(Setting(key, addition.value, Fate.ADDED))
        elif present == addition.value:
            receipt.share(addition)
        else:
            report.settings.append(Setting(key, addition.value, Fate.KEPT, present))
    written = {each.key for each in report.settings if each.fate is not Fate.KEPT}
    report.softened = [key for key in env.softened if key in written]
    save_receipt(configs.file, receipt)


def _wanted(
    configs: Configs, draft_of: DraftOf, url: str, env: FleetEnv, runners: list[Runner]
) -> Iterator[tuple[Addition, object]]:
    """With what the config has in its place, if anything."""
    policy, everyone = configs.settings.policy, {runner.folder for runner in runners}
    if url != DEFAULT_GITHUB_URL:
        yield Addition(GITHUB_URL, url, set(everyone)), url if draft_of(GITHUB_URL).get(GITHUB_URL) else None
    for scope in sorted({runner.scope for runner in runners}):
        served = scope in policy.repos | policy.orgs or (is_repo(scope) and owner_of(scope) in policy.owners)
        folders = {runner.folder for runner in runners if runner.scope == scope}
        yield Addition(REPOS if is_repo(scope) else ORGS, scope, folders), scope if served else None
    for each in env.settings:
        yield Addition(each.key, each.value, set(everyone)), draft_of(each.key).get(each.key)


def _cautions(configs: Configs) -> Iterator[str]:
    draft, name = Draft(configs.file), configs.host.host.spec.name
    for table in ("tiers", "autoscale"):
        if str(draft.get((table, "mode"))).strip().lower() == "enforce":
            yield f"{table}.mode was already enforce, so it governs these runners from now on."
    if (order := configs.settings.policy.tier_order) and name not in order:
        yield f"This host is {name}, which is not in tiers.order. If it is one of those, set host.name."


def _release(state_dir: Path, tops: Sequence[Path], report: Report) -> None:
    """By the record, as a folder may be gone, and by a search, which follows links."""
    adopted = {runner: real_path(runner.folder) for runner in Roll(state_dir).read() if runner.adopted}
    named: set[Enrolled] = set()
    for top in map(real_path, tops):
        found = set(find_runner_folders([top], []))
        under = {runner for runner, real in adopted.items() if real in found or real.is_relative_to(top)}
        if not under:
            report.skipped.append(Skipped(str(top), Skip.NOT_ADOPTED, "no adopted runner is in it"))
        named |= under
    refused = records.disown(state_dir, list(named))
    report.skipped += _refusals(refused)
    report.released = sorted(str(runner.folder) for runner in named if runner.folder not in refused)
