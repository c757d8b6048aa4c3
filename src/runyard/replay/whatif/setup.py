"""The fleet to replay on: what is known of its hosts, with the scenario's word laid over it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from runyard.config.errors import ConfigError
from runyard.config.hours import Window
from runyard.config.messages import dotted
from runyard.config.scenario import MachineTable, PoolModelTable, ReplayTable, Scenario
from runyard.core.hosts import HostSpec, Lane
from runyard.core.policy import Policy
from runyard.core.pools import PoolSpec
from runyard.core.rental import ASSUMED_BOOT_S
from runyard.core.rules import Mode


@dataclass(frozen=True, slots=True)
class Installed:
    """A standing runner."""

    scope: str
    name: str = ""  # empty: after its host
    labels: frozenset[str] | None = None  # None: all of its host's
    adopted: bool = True  # so that its scope gets no single-use runners


@dataclass(frozen=True, slots=True)
class Machine:
    spec: HostSpec
    admission_mode: Mode
    standing: tuple[Installed, ...] = ()
    standing_per_repo: int = 0
    cost_per_hour: float = 0
    hours: tuple[Window, ...] = ()

    def labels_of(self, runner: Installed) -> frozenset[str]:
        return self.spec.labels if runner.labels is None else runner.labels | self.spec.base_labels


@dataclass(frozen=True, slots=True)
class Known:
    """What a running controller, or the state folder, adds to the config."""

    own_standing: tuple[Installed, ...] = ()
    others: tuple[Machine, ...] = ()
    unmanaged: tuple[Installed, ...] = ()  # on machines that are not ours
    boot_s: Mapping[str, float] = field(default_factory=dict)  # by pool


@dataclass(frozen=True, slots=True)
class Setup:
    policy: Policy
    machines: tuple[Machine, ...]  # in tier order
    unmanaged: tuple[Installed, ...]
    webhooks: bool
    max_wait_s: float
    table: ReplayTable
    boot_s: dict[str, float]  # of each of the policy's pools

    @property
    def slots(self) -> dict[str, int]:
        """By host or pool, in tier order. A pool has those of all the instances that it may launch."""
        slots = {machine.spec.name: machine.spec.slots for machine in self.machines}
        return slots | {
            pool.name: slots.get(pool.name, 0) + pool.max * pool.slots for pool in self.policy.pools
        }

    def with_pool(self, pool: PoolSpec) -> "Setup":
        """In place of the one of its name, or as the last."""
        pools = {each.name: each for each in (*self.policy.pools, pool)}
        policy = replace(self.policy, pools=tuple(pools.values()))
        return replace(self, policy=policy, boot_s={pool.name: ASSUMED_BOOT_S} | self.boot_s)

    def standing_on(self, machine: Machine, repos: Sequence[str]) -> list[Installed]:
        adopted = not self.table.single_use_too
        described = [Installed(repo, adopted=adopted) for repo in repos]
        return [*machine.standing, *described * machine.standing_per_repo]


def setup_of(scenario: Scenario, known: Known) -> Setup:
    """Raises `ConfigError`."""
    settings, table, own = scenario.settings, scenario.replay, scenario.settings.host
    known = known if table.live else Known()
    machines = {machine.spec.name: machine for machine in known.others}
    if own.in_process and not settings.aws.serverless:
        spec = replace(own.spec, downloads_runner=False, min_free_disk_gb=0, min_plain_free_gb=0)
        machines[spec.name] = Machine(spec, own.admission.mode, known.own_standing, hours=own.hours)
    unsized = [name for name, host in table.hosts.items() if name not in machines and host.slots is None]
    if unsized:
        problem = f"is required of a new host; the known ones are {', '.join(machines) or 'none'}"
        raise ConfigError(
            settings.file, [(dotted(("replay", "hosts", name, "slots")), problem) for name in unsized]
        )
    for name, host in table.hosts.items():
        new = Machine(HostSpec(name, 0, "linux", "x64", frozenset()), own.admission.mode)
        machines[name] = _described(machines.get(name, new), host)
    order = sorted(machines, key=lambda name: (settings.policy.tier_of(name), name))
    boot_s = {pool.name: _boot_s(pool, table, known) for pool in settings.policy.pools}
    if errors := list(_pool_errors(scenario, boot_s)):
        raise ConfigError(settings.file, errors)
    hooked = settings.aws.serverless or settings.github.webhook_secret_file is not None
    return Setup(
        replace(settings.policy, pools=tuple(_modelled(pool, table) for pool in settings.policy.pools)),
        tuple(machines[name] for name in order),
        known.unmanaged,
        hooked if table.webhooks is None else table.webhooks,
        own.admission.max_wait_s,
        table,
        boot_s,
    )


def _boot_s(pool: PoolSpec, table: ReplayTable, known: Known) -> float:
    given_s = table.pools.get(pool.name, PoolModelTable()).boot_s
    return known.boot_s.get(pool.name, ASSUMED_BOOT_S) if given_s is None else given_s


def _modelled(pool: PoolSpec, table: ReplayTable) -> PoolSpec:
    """Standing runners are all there already, so none is warm."""
    return replace(pool, warm=False) if table.pools.get(pool.name, PoolModelTable()).scatter else pool


def _pool_errors(scenario: Scenario, boot_s: dict[str, float]) -> Iterator[tuple[str, str]]:
    for name in scenario.replay.pools:
        if name not in boot_s:
            yield dotted(("replay", "pools", name)), f"is of no pool; add [{dotted(('pools', name))}]"
    for pool in scenario.settings.policy.pools:
        if boot_s[pool.name] >= pool.boot_deadline_s:
            problem = (
                f"must be more than the boot of {boot_s[pool.name]:g} s, or no instance ever takes a job"
            )
            yield dotted(("pools", pool.name, "boot_deadline_s")), problem


def _described(machine: Machine, table: MachineTable) -> Machine:
    spec = machine.spec
    labels = spec.labels - spec.base_labels if table.labels is None else frozenset(table.labels)
    spec = replace(spec, **table.model_dump(include={"slots", "os", "arch", "warm"}, exclude_none=True))
    if table.lanes is not None:
        lanes = (
            Lane(name, lane.slots, frozenset(lane.labels), frozenset(lane.repos), tuple(lane.runner_names))
            for name, lane in table.lanes.items()
        )
        spec = replace(spec, lanes=tuple(lanes))
    return Machine(
        replace(spec, labels=labels.union(spec.base_labels, *(lane.labels for lane in spec.lanes))),
        table.admission_mode or machine.admission_mode,
        machine.standing if table.standing_per_repo is None else (),
        table.standing_per_repo or 0,
        table.cost_per_hour,
        machine.hours,
    )
