"""The keys of the config file. A new table is a class here and a field of `ConfigFile`.

Its messages, its suggestions and its part of the reference page all follow from that. A default that is
computed says what it is in `json_schema_extra={"default_text": ...}`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, get_args, get_origin

from pydantic import AfterValidator, Field, PlainValidator
from pydantic.fields import FieldInfo

from runyard.config import locate, machine, values
from runyard.config.alert_table import AlertsTable
from runyard.config.fields import (
    MOST_SLOTS,
    EnvName,
    EnvValue,
    ExactRepo,
    FilePath,
    Hours,
    Label,
    LaneName,
    Listen,
    ModeName,
    Name,
    RepoOrWildcard,
    Seconds,
    Table,
    on_github,
)
from runyard.config.launcher_tables import NAMESPACE_SLOTS, ContainersTable, KubernetesTable
from runyard.config.policy_tables import AutoscaleTable, RuleTable, TiersTable
from runyard.config.pool_tables import AwsTable, PoolName, PoolTable, RerunsTable
from runyard.config.settings import Address, Costs
from runyard.core.rules import Mode

DEFAULT_GITHUB_URL = "https://github.com"
_COSTS = Costs()
ANY_NAME = "NAME"  # in a path: a key that the user chooses


class AppTable(Table):
    id: Annotated[str, PlainValidator(values.app_id)] = Field(description="The App's id or client id.")
    private_key_file: FilePath = Field(description="The App's private key, in PEM.")


class GitHubTable(Table):
    url: Annotated[str, AfterValidator(values.github_url)] = Field(
        default=DEFAULT_GITHUB_URL,
        description="github.com or a ghe.com site; any other host is Enterprise Server.",
    )
    repos: list[RepoOrWildcard] = Field(
        default=[],
        description="Repositories to serve, as `owner/name` or a URL; `owner/*` is all of an owner's.",
    )
    orgs: list[Annotated[str, on_github(values.org)]] = Field(
        default=[], description="Organisations to serve with runners that all their repositories share."
    )
    allow_public: list[ExactRepo] = Field(
        default=[], description="Public repositories that may run jobs here, each by its exact name."
    )
    webhook_secret_file: FilePath | None = Field(
        default=None,
        description="A file that holds the webhook's secret. Without it, polling alone finds jobs.",
    )
    token_file: FilePath | None = Field(
        default=None,
        description="A file that holds a token. Without it: `GITHUB_TOKEN`, then `gh auth token`.",
    )
    app: AppTable | None = Field(default=None, description="A GitHub App to act as, in place of any token.")
    content_limits: bool = Field(
        default=False,
        description="Keep registrations within GitHub's content limits: 80 a minute, 500 an hour.",
    )


class LaneTable(Table):
    slots: int = Field(ge=1, le=MOST_SLOTS, description="How many of this lane's jobs run at once.")
    labels: list[Label] = Field(
        default=[], description="Jobs that ask for one of these labels are in the lane."
    )
    repos: list[ExactRepo] = Field(default=[], description="Jobs from these repositories are in the lane.")
    runner_names: list[Annotated[str, AfterValidator(values.runner_pattern)]] = Field(
        default=[],
        description="Jobs on standing runners whose names match these glob patterns are in the lane.",
    )


class HostTable(Table):
    name: Name = Field(
        default_factory=machine.host_name,
        json_schema_extra={"default_text": "the short hostname"},
        description="This machine's name in runner names, tiers and reports.",
    )
    slots: int = Field(
        default_factory=machine.slots,
        ge=0,
        le=MOST_SLOTS,
        json_schema_extra={
            "default_text": f"one per {machine.CORES_PER_SLOT} cores and {machine.MEMORY_GB_PER_SLOT} GB "
            f"of memory, at least 1; {NAMESPACE_SLOTS} in Kubernetes"
        },
        description="How many jobs run at once. With 0, this machine runs none.",
    )
    labels: list[Label] = Field(
        default=[],
        description="Labels that jobs may ask for, besides `self-hosted`, OS, architecture and lanes'.",
    )
    warm: bool = Field(
        default=True, description="Keep runners waiting in free slots while there is recent work."
    )
    hours: list[Hours] = Field(
        default=[],
        description='When it takes new jobs, in its own time zone: `["Mon-Fri 19:00-08:00", "Sat-Sun"]`. '
        "Empty is always.",
    )
    in_process: bool = Field(
        default=True,
        description="With `false`, `up` runs no jobs itself, and this machine may join as an agent.",
    )
    runner_dir: FilePath | None = Field(
        default=None, description="An unpacked GitHub runner to use in place of downloading one."
    )
    run_as: Annotated[str, AfterValidator(values.user_name)] | None = Field(
        default=None,
        description='The user who runs jobs. Required of root, for whom `"root"` says that you mean it.',
    )
    min_free_disk_gb: float = Field(
        default=10, ge=0, description="No job starts with less usable disk: free, plus what macOS can purge."
    )
    min_plain_free_gb: float = Field(
        default=0, ge=0, description="A second floor, on what `df` shows. It matters on macOS alone."
    )
    autonomy_s: Seconds = Field(
        default=180,
        description="With the controller silent this long, the agent lifts the drains that it made.",
    )
    env: dict[EnvName, EnvValue] = Field(
        default={}, description="Variables for jobs, besides the job user's `PATH`, `HOME` and locale."
    )
    lanes: dict[LaneName, LaneTable] = Field(
        default={},
        description="A cap on some of this machine's jobs, chosen by `labels`, `repos` or `runner_names`.",
    )
    containers: ContainersTable | None = Field(
        default=None, description="Run each single-use runner in a fresh container, with Docker or Podman."
    )
    kubernetes: KubernetesTable | None = Field(
        default=None, description="Run each single-use runner as a pod. The namespace is then the host."
    )


class AdmissionTable(Table):
    mode: ModeName = Field(
        default=Mode.OFF, description="`observe` records what `enforce` would hold, and delays nothing."
    )
    max_wait_s: Seconds = Field(
        default=600, description="A held job starts anyway after this. The wait counts towards its timeout."
    )


class AgentsTable(Table):
    listen: Listen | None = Field(
        default=None, description='Where agents connect, over TLS, such as `"0.0.0.0:7879"`. Off unless set.'
    )
    address: Annotated[Address, PlainValidator(values.reachable_address)] | None = Field(
        default=None,
        json_schema_extra={"default_text": "this machine's addresses and name"},
        description="What join strings tell agents to connect to: `host` or `host:port`.",
    )


class StoreTable(Table):
    url: Annotated[str, AfterValidator(values.store_url)] | None = Field(
        default=None,
        repr=False,
        json_schema_extra={"default_text": "SQLite, in `state_dir`"},
        description="A `postgresql://` URL, as libpq reads it. `?passfile=PATH` keeps the password out.",
    )
    keep_days: int = Field(default=90, ge=1, le=36500, description="How many days of history to keep.")


class CostsTable(Table):
    host_hourly_usd: dict[Name, Annotated[float, Field(ge=0)]] = Field(
        default={}, description="What each of your own hosts costs to keep for an hour, by name."
    )
    hosted_linux_minute_usd: float = Field(
        default=_COSTS.hosted_linux_minute_usd, ge=0, description="GitHub's price for a hosted Linux minute."
    )
    hosted_macos_minute_usd: float = Field(
        default=_COSTS.hosted_macos_minute_usd, ge=0, description="GitHub's price for a hosted macOS minute."
    )


class ConfigFile(Table):
    state_dir: FilePath = Field(
        default_factory=locate.default_state_dir,
        json_schema_extra={"default_text": "`~/.local/state/runyard`, or under `$XDG_STATE_HOME`"},
        description="The folder for the store, the work folders and the API token.",
    )
    listen: Listen = Field(
        default=Address("127.0.0.1", 7878),
        json_schema_extra={"default_text": '`"127.0.0.1:7878"`'},
        description="Where the API and webhooks are served: `host:port` or `[v6]:port`; port 0 picks one.",
    )
    github: GitHubTable = Field(default_factory=GitHubTable, description="Which GitHub, and whose jobs.")
    host: HostTable = Field(default_factory=HostTable, description="This machine.")
    agents: AgentsTable = Field(default_factory=AgentsTable, description="Other machines' agents.")
    tiers: TiersTable = Field(default_factory=TiersTable, description="Which hosts get work first.")
    admission: AdmissionTable = Field(
        default_factory=AdmissionTable,
        description="The job hook, which holds jobs of this machine's standing runners.",
    )
    autoscale: AutoscaleTable = Field(
        default_factory=AutoscaleTable, description="Adding and removing standing runners."
    )
    rules: dict[Name, RuleTable] = Field(
        default={}, description="How some jobs are given slots. A rule selects by `repos`, `labels` or both."
    )
    pools: dict[PoolName, PoolTable] = Field(
        default={}, description="EC2 instances that take what your own hosts cannot, and scale to zero."
    )
    aws: AwsTable = Field(default_factory=AwsTable, description="The stack that the pools run in.")
    reruns: RerunsTable = Field(
        default_factory=RerunsTable, description="Running a job again when its runner is lost."
    )
    costs: CostsTable = Field(default_factory=CostsTable, description="Prices, for the dashboard's bill.")
    alerts: AlertsTable = Field(default_factory=AlertsTable, description="When to alert, and where.")
    store: StoreTable = Field(default_factory=StoreTable, description="The history of jobs and runners.")


@dataclass(frozen=True, slots=True)
class Key:
    table: tuple[str, ...]
    name: str
    field: FieldInfo
    opens: tuple[str, ...] | None  # the path of the table that it holds


def keys(model: type[Table] = ConfigFile, table: tuple[str, ...] = ()) -> Iterator[Key]:
    for name, field in model.model_fields.items():
        kinds = (field.annotation, *get_args(field.annotation))
        inner = next((kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Table)), None)
        if inner is None:
            yield Key(table, name, field, None)
        else:
            path = (*table, name, ANY_NAME) if get_origin(field.annotation) is dict else (*table, name)
            yield Key(table, name, field, path)
            yield from keys(inner, path)
