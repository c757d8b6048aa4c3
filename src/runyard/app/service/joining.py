"""Making the agent a member, and seeing that both services work. No join string goes into a command line."""

import asyncio
import json
import sys
from dataclasses import replace
from pathlib import Path

from runyard.app import membership
from runyard.app.service.platforms import is_mac
from runyard.app.service.steps import Step, acting_as, output_of, wait_until
from runyard.app.service.units import Service
from runyard.app.sockets import from_here
from runyard.config import state_files
from runyard.config.settings import Address
from runyard.host.errors import HostError
from runyard.host.signs import read_from
from runyard.host.standing.supervisors import run
from runyard.wire.channel import LINK_FAILURES
from runyard.wire.invitation import Invitation
from runyard.wire.messages import Refused

RUNYARD = (sys.executable, "-I", "-m", "runyard")


def await_controller(controller: Service, config: Path, log: str) -> Step:
    def answers() -> bool:
        try:  # this costs nothing, whereas each command takes time from the controller's own start
            with acting_as(controller.user):
                state_files.read_published(controller.state_dir / state_files.ADDRESS)
        except OSError:
            return False
        return output_of(*RUNYARD, "status", "--config", config) is not None

    return Step(
        "wait for the controller", lambda: wait_until(answers, f"the controller did not start: see `{log}`")
    )


def join_beside(agent: Service, name: str, config: Path, listen: Address) -> Step:
    def invite_and_join() -> None:
        invited = json.loads(run(*RUNYARD, "host", "invite", name, "--json", "--config", config))
        invitation = Invitation.parse(invited["join"])
        near = (from_here(listen.host), listen.port or invitation.addresses[0][1])
        # The rest stay, since another controller may be the one that leads.
        _join(agent, replace(invitation, addresses=tuple(dict.fromkeys((near, *invitation.addresses)))))

    return Step(f"invite this machine as the host {name}, and join", invite_and_join)


def join(agent: Service, invitation: Invitation) -> Step:
    return Step(f"join the controller as the host {invitation.host}", lambda: _join(agent, invitation))


def await_agent(agent: Service, log: str, connected: bool) -> Step:
    def works() -> bool:
        try:
            with acting_as(agent.user):
                state_files.read_published(agent.state_dir / state_files.AGENT)
                status = json.loads(read_from(agent.state_dir / state_files.AGENT_STATUS, 0))
        except (OSError, ValueError):
            return False
        return bool(status["connected"]) or not connected

    otherwise = f"the agent did not start or connect: see `{log}`"
    if is_mac():  # which exempts a terminal's programs and daemons, but not a user's agents
        otherwise += ", and allow Python in System Settings > Privacy & Security > Local Network"
    return Step("wait for the agent", lambda: wait_until(works, otherwise))


def _join(agent: Service, invitation: Invitation) -> None:
    """An earlier membership is replaced only once the controller has accepted this one."""
    with acting_as(agent.user):
        uplink = membership.uplink_for(agent.state_dir, invitation)

    async def knock() -> None:
        (await uplink.connect()).close()

    try:
        asyncio.run(knock())
    except Refused as error:
        raise HostError(str(error)) from None
    except LINK_FAILURES as error:
        raise HostError(f"the controller cannot be reached ({error}): fix that, and run this again") from None
    with acting_as(agent.user):
        membership.remember(agent.state_dir, invitation)
