"""What every check starts from."""

from dataclasses import dataclass, replace

from runyard.app.service.places import Configs
from runyard.app.upkeep.cleanup import grounds_of
from runyard.config.settings import Settings
from runyard.core.policy import Policy
from runyard.host.upkeep.grounds import Grounds
from runyard.insight.state import State


@dataclass(frozen=True, slots=True)
class Visit:
    configs: Configs
    state: State | None  # None unless a controller has answered

    @property
    def settings(self) -> Settings:
        return self.configs.settings

    @property
    def here(self) -> Settings:
        """Those of this machine's agent."""
        return self.configs.host

    @property
    def grounds(self) -> Grounds:
        return grounds_of(self.here)

    @property
    def is_service(self) -> bool:
        return self.configs.file != self.configs.host_file

    @property
    def policy(self) -> Policy:
        """With the repositories that the controller has from its command line."""
        policy = self.settings.policy
        served = (repo.name for repo in self.state.repos) if self.state else ()
        return replace(policy, repos=policy.repos.union(repo for repo in served if not policy.covers(repo)))

    @property
    def scopes(self) -> list[str]:
        policy = self.policy
        return sorted(policy.orgs | set(map(policy.scope_of, policy.repos)))


def runs_jobs(configs: Configs) -> bool:
    """Whether this machine is a host."""
    is_agents = not configs.has_controller or configs.file != configs.host_file
    return not configs.settings.aws.serverless and (is_agents or configs.host.host.in_process)
