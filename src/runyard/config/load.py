"""From the config file to `Settings`, or to every error in it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from runyard.config import machine, values
from runyard.config.alert_table import alert_settings
from runyard.config.errors import ConfigError
from runyard.config.fields import Context
from runyard.config.launcher_tables import NAMESPACE_SLOTS, launcher_errors, spec_with
from runyard.config.locate import find_config_file, read_document
from runyard.config.messages import describe, dotted
from runyard.config.policy import policy_of, rule_errors
from runyard.config.pool_tables import aws_settings, pool_errors
from runyard.config.schema import DEFAULT_GITHUB_URL, ConfigFile, HostTable
from runyard.config.settings import (
    AdmissionSettings,
    AgentsSettings,
    AppSettings,
    ContainerSettings,
    Costs,
    GitHubSettings,
    HostSettings,
    PodSettings,
    Settings,
)
from runyard.core.hosts import HostSpec, Lane

__all__ = ["ConfigError", "load_settings"]


def load_settings(file: Path | None, extra_repos: Sequence[str] = ()) -> Settings:
    """`extra_repos` are those of the command line; their errors have the key `--repo`."""
    file = find_config_file(file)
    document = read_document(file)
    context = Context(file, _github_url(document))
    errors: list[tuple[str, str]] = []
    try:
        config = ConfigFile.model_validate(document, context=context)
    except ValidationError as invalid:
        errors += describe(invalid)
    else:
        errors += launcher_errors(config.host.containers, config.host.kubernetes)
    errors += _lane_errors(_table(document, "host", "lanes"))
    errors += rule_errors(_table(document, "rules"))
    errors += ((dotted(key), error) for key, error in pool_errors(_table(document, "pools")))
    repos = []
    for text in extra_repos:
        try:
            repos.append(values.repo_or_wildcard(text, context.github_url))
        except ValueError as error:
            errors.append(("--repo", str(error)))
    if errors:
        raise ConfigError(file, errors)
    return _settings(file, config, repos)


def _table(document: dict[str, Any], *path: str) -> dict[str, Any]:
    """A table that is not yet validated. Empty if it is missing, or no table."""
    for name in path:
        inner = document.get(name)
        document = inner if isinstance(inner, dict) else {}
    return document


def _github_url(document: dict[str, Any]) -> str | None:
    try:
        return values.github_url(str(_table(document, "github").get("url", DEFAULT_GITHUB_URL)))
    except ValueError:
        return None


def _lane_errors(lanes: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Checked on the document, because pydantic skips a table's own checks once one of its keys is wrong."""
    seen = set()
    for written, lane in lanes.items():
        key, name = dotted(("host", "lanes", written)), written.strip().lower()
        if name in seen:
            yield key, "differs from another lane only in case; rename one of them"
        seen.add(name)
        if isinstance(lane, dict) and not any(map(lane.get, ("labels", "repos", "runner_names"))):
            yield key, "selects no jobs; give it labels, repos or runner_names"


def _settings(file: Path | None, config: ConfigFile, extra_repos: list[str]) -> Settings:
    github, host = config.github, config.host
    app = AppSettings(github.app.id, github.app.private_key_file) if github.app else None
    containers = host.containers.settings() if host.containers else None
    kubernetes = host.kubernetes.settings() if host.kubernetes else None
    return Settings(
        file=file,
        state_dir=config.state_dir,
        listen=config.listen,
        github=GitHubSettings(github.url, github.token_file, app, github.webhook_secret_file),
        policy=policy_of(config, extra_repos),
        host=HostSettings(
            _host_spec(host, containers or kubernetes),
            host.runner_dir,
            host.run_as,
            host.env,
            AdmissionSettings(config.admission.mode, config.admission.max_wait_s),
            host.autonomy_s,
            tuple(host.hours),
            host.in_process,
            containers,
            kubernetes,
        ),
        keep_history_days=config.store.keep_days,
        agents=AgentsSettings(config.agents.listen, config.agents.address),
        store_url=config.store.url,
        aws=aws_settings(config.aws, config.pools),
        costs=Costs(**config.costs.model_dump()),
        alerts=alert_settings(config.alerts),
    )


def _host_spec(host: HostTable, launcher: ContainerSettings | PodSettings | None) -> HostSpec:
    lanes = tuple(
        Lane(name, lane.slots, frozenset(lane.labels), frozenset(lane.repos), tuple(lane.runner_names))
        for name, lane in host.lanes.items()
    )
    spec = HostSpec(
        name=host.name,
        slots=NAMESPACE_SLOTS if host.kubernetes and "slots" not in host.model_fields_set else host.slots,
        os=machine.os_label(),
        arch=machine.arch_label(),
        labels=frozenset(host.labels),
        lanes=lanes,
        warm=host.warm,
        min_free_disk_gb=host.min_free_disk_gb,
        min_plain_free_gb=host.min_plain_free_gb,
        downloads_runner=host.runner_dir is None,
    )
    spec = spec_with(launcher, spec) if launcher else spec
    return replace(spec, labels=spec.labels.union(spec.base_labels, *(lane.labels for lane in lanes)))
