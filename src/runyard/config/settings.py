"""The checked settings that the rest of the program reads, with every default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from runyard.config.hours import Window
from runyard.core.hosts import HostSpec
from runyard.core.policy import Policy
from runyard.core.pools import PoolSpec
from runyard.core.rules import Mode


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int


@dataclass(frozen=True, slots=True)
class AppSettings:
    id: str  # the App's id or client id
    private_key_file: Path


@dataclass(frozen=True, slots=True)
class GitHubSettings:
    url: str  # without a trailing slash
    token_file: Path | None = None
    app: AppSettings | None = None
    webhook_secret_file: Path | None = None


@dataclass(frozen=True, slots=True)
class AdmissionSettings:
    mode: Mode = Mode.OFF
    max_wait_s: float = 600


@dataclass(frozen=True, slots=True)
class Image:
    name: str
    labels: frozenset[str]  # any of them chooses it, so that no subset of a runner's labels chooses another


@dataclass(frozen=True, slots=True)
class Images:
    default: str
    others: tuple[Image, ...] = ()

    def chosen_by(self, labels: frozenset[str]) -> str:
        """Raises ValueError rather than let a job run in the wrong one."""
        if self.others and not labels:
            raise ValueError("the controller sent no labels to choose an image by: upgrade runyard there")
        chosen = [image.name for image in self.others if image.labels & labels]
        if len(chosen) > 1:
            raise ValueError(f"the job's labels choose both {chosen[0]} and {chosen[1]}: correct its runs-on")
        return chosen[0] if chosen else self.default


@dataclass(frozen=True, slots=True)
class ContainerSettings:
    images: Images
    socket: Path | None = None
    runner_path: str | None = None  # in the images. None: this machine's runner is mounted
    cpus: float | None = None
    memory_gb: float | None = None
    pids: int = 0
    network: str | None = None
    engine_socket: bool = False


@dataclass(frozen=True, slots=True)
class PodSettings:
    images: Images
    namespace: str
    kubeconfig: Path | None
    context: str | None
    template: Path | None
    runner_path: str
    arch: str
    unschedulable_s: float


@dataclass(frozen=True, slots=True)
class HostSettings:
    spec: HostSpec
    runner_dir: Path | None = None
    run_as: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    admission: AdmissionSettings = AdmissionSettings()
    autonomy_s: float = 180
    hours: tuple[Window, ...] = ()
    in_process: bool = True
    containers: ContainerSettings | None = None
    kubernetes: PodSettings | None = None

    @property
    def launcher(self) -> ContainerSettings | PodSettings | None:
        """None if runners are processes of this machine."""
        return self.containers or self.kubernetes

    @property
    def needs_program(self) -> bool:
        """Whether single-use runners run the program on this machine, and not an image's."""
        return self.launcher is None or self.launcher.runner_path is None


@dataclass(frozen=True, slots=True)
class AgentsSettings:
    listen: Address | None = None
    address: Address | None = None  # port 0 stands for that of `listen`


@dataclass(frozen=True, slots=True)
class PoolSettings:
    """What AWS must know of a pool. What the planner must know is in `spec`."""

    spec: PoolSpec
    instance_types: tuple[str, ...]
    subnets: tuple[str, ...]  # none: those of the default VPC
    image: str | None  # None: the newest Amazon Linux 2023
    disk_gb: int
    setup_script: Path | None


@dataclass(frozen=True, slots=True)
class AwsSettings:
    stack: str = "runyard"
    serverless: bool = False  # the controller is the stack's Lambda
    region: str | None = None  # None: that of the AWS profile
    pools: tuple[PoolSettings, ...] = ()


@dataclass(frozen=True, slots=True)
class Costs:
    host_hourly_usd: Mapping[str, float] = field(default_factory=dict)
    hosted_linux_minute_usd: float = 0.006
    hosted_macos_minute_usd: float = 0.062


class AlertKind(StrEnum):
    QUEUE_STUCK = "queue-stuck"
    HOST_DOWN = "host-down"
    DEAD_SERVICE = "dead-service"
    DISK_LOW = "disk-low"
    API_BUDGET = "api-budget"
    RUNNER_RETIRING = "runner-retiring"
    RERUN_CAP = "rerun-cap"
    POOL_BUDGET_NEARING = "pool-budget-nearing"
    POOL_BUDGET_REACHED = "pool-budget-reached"
    POOL_PAUSED = "pool-paused"


@dataclass(frozen=True, slots=True)
class AlertSettings:
    urls_file: Path | None = None
    off: frozenset[AlertKind] = frozenset()
    queue_stuck_s: float = 900
    host_down_s: float = 300
    dead_service_s: float = 300
    disk_low_gb: float = 15
    api_left_percent: float = 10
    runner_notice_days: float = 7
    pool_spent_percent: float = 80
    clear_after_s: float = 300


@dataclass(frozen=True, slots=True)
class Settings:
    file: Path | None  # None when there is no config file
    state_dir: Path
    listen: Address
    github: GitHubSettings
    policy: Policy
    host: HostSettings
    keep_history_days: int
    agents: AgentsSettings = AgentsSettings()
    store_url: str | None = field(default=None, repr=False)  # may hold a password
    aws: AwsSettings = AwsSettings()
    costs: Costs = field(default_factory=Costs)
    alerts: AlertSettings = AlertSettings()
