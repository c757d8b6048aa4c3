"""One real registration, which is never left behind."""

import asyncio
import re
import secrets

from runyard.app.setup.wishes import SetupError
from runyard.core.calls import Deregister, ListRunners, Register
from runyard.core.facts import Deregistered, Registered, RunnersListed
from runyard.core.reasons import Reason
from runyard.github.client import GitHub
from runyard.github.errors import GitHubError

PREFIX = "runyard-init-"
TRIAL_NAME = re.compile(rf"{PREFIX}[0-9a-f]{{8}}")
PAUSES_S = (0, 0.5, 1, 2, 4)


async def try_registration(github: GitHub, scope: str) -> None:
    """The runner never starts, and no job asks for its label."""
    name = PREFIX + secrets.token_hex(4)
    made: dict[str, int] = {}
    try:
        call = Register(scope, name, frozenset({name}), "", frozenset(), None, Reason.ADD_RUNNER)
        made[name] = (await github.answer(call, Registered)).github_id
    finally:
        await _clear(github, scope, name, made)


async def _clear(github: GitHub, scope: str, name: str, made: dict[str, int]) -> None:
    for pause_s in PAUSES_S:
        await asyncio.sleep(pause_s)
        try:
            await _delete(github, scope, made)
            # A call that failed may have made one all the same, and so may an `init` that was killed.
            listed = (await github.answer(ListRunners(scope), RunnersListed)).runners
            trials = (each for each in listed if TRIAL_NAME.fullmatch(each.name) and not each.online)
            await _delete(github, scope, {each.name: each.id for each in trials})
            return
        except GitHubError as error:
            problem = error
    raise SetupError(
        f"The trial runner {name} may still be registered with {scope}: {problem}. "
        "Run `runyard init` again, which removes it. It is offline, and can get no job."
    )


async def _delete(github: GitHub, scope: str, ids: dict[str, int]) -> None:
    for name, github_id in ids.items():
        await github.answer(Deregister(scope, name, github_id, Reason.IDLE), Deregistered)
