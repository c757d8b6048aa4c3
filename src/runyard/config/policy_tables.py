"""The tables that say which job goes where. Their defaults are the core's."""

from typing import Annotated

from pydantic import AfterValidator, Field

from runyard.config.fields import ExactRepo, Label, ModeName, Name, RepoOrWildcard, Seconds, Table, distinct
from runyard.core.rules import Autoscale, Tiers

_TIERS = Tiers()
_AUTOSCALE = Autoscale()


class TiersTable(Table):
    order: Annotated[list[Name], AfterValidator(distinct)] = Field(
        default=[],
        description="Hosts and pools, the most preferred first. Others follow, by name. All hosts come "
        "before all pools.",
    )
    mode: ModeName = Field(
        default=_TIERS.mode,
        description="Whether standing runners are drained and resumed to keep that order.",
    )
    floor_repos: list[ExactRepo] = Field(
        default=[], description="Repositories whose standing runners stay online on the later hosts too."
    )
    primary_only_repos: list[ExactRepo] = Field(
        default=[], description="Repositories whose work the first host never sheds to a later one."
    )
    park: bool = Field(
        default=_TIERS.park,
        description="Drain a full host's runners that no later host can replace; resume one per free slot.",
    )
    resume_after_s: Seconds = Field(
        default=_TIERS.resume_after_s, description="A lane at its cap for this long wakes the next host."
    )
    queue_age_s: Seconds = Field(
        default=_TIERS.queue_age_s, description="A job that has waited this long wakes the next host."
    )
    drain_after_s: Seconds = Field(
        default=_TIERS.drain_after_s,
        description="A later host's runners are drained again after this much quiet.",
    )
    primary_stale_s: Seconds = Field(
        default=_TIERS.primary_stale_s, description="A host that is silent for this long wakes the next."
    )
    self_drain_after_s: Seconds = Field(
        default=_TIERS.self_drain_after_s,
        description="After this long at a cap, the first host sheds work: it drains its standing runners.",
    )
    self_resume_after_s: Seconds = Field(
        default=_TIERS.self_resume_after_s, description="After this long with room, it stops shedding."
    )
    self_min_hold_s: Seconds = Field(
        default=_TIERS.self_min_hold_s, description="Shedding lasts at least this long."
    )
    self_min_open_s: Seconds = Field(
        default=_TIERS.self_min_open_s, description="Shedding starts again no sooner than this."
    )
    admit_resume_after_s: Seconds = Field(
        default=_TIERS.admit_resume_after_s,
        description="A host that was short of disk must be clear for this long before its runners return.",
    )


class AutoscaleTable(Table):
    mode: ModeName = Field(
        default=_AUTOSCALE.mode, description="`enforce` adds and removes runners. `observe` only records it."
    )
    max_per_repo: int = Field(
        default=_AUTOSCALE.max_per_repo, ge=1, description="A repository with this many runners gets no more."
    )
    idle_ttl_hours: float = Field(
        default=_AUTOSCALE.idle_ttl_hours,
        ge=0,
        description="Remove a repository's second and later runners once idle for this long. 0 is never.",
    )
    ceiling: int | None = Field(
        default=_AUTOSCALE.ceiling,
        ge=1,
        json_schema_extra={"default_text": "the host's slots"},
        description="Add none to a host that runs this many jobs.",
    )
    max_total_runners: int = Field(
        default=_AUTOSCALE.max_total_runners, ge=1, description="Add none to a host with this many runners."
    )
    load_per_core: float = Field(
        default=_AUTOSCALE.load_per_core,
        ge=0,
        description="Add none to a host whose load per core is higher.",
    )
    min_free_disk_gb: float = Field(
        default=_AUTOSCALE.min_free_disk_gb, ge=0, description="Add none to a host with less usable disk."
    )


class RuleTable(Table):
    repos: list[RepoOrWildcard] = Field(default=[], description="Jobs from one of these; `owner/*` too.")
    labels: list[Label] = Field(default=[], description="Jobs that ask for one of these.")
    priority: int = Field(default=0, description="A higher one gets the next slot first. It may be negative.")
    reserved_slots: int = Field(
        default=0, ge=0, description="This many of the fleet's last slots are kept for these jobs."
    )
    max_per_repo: int | None = Field(
        default=None, ge=1, description="Such a job waits while its repository holds this many slots."
    )
    hosts: list[Name] = Field(default=[], description="These jobs run on these hosts or pools only.")
