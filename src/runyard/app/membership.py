"""What an agent keeps in order to connect again."""

import hmac
from contextlib import suppress
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

from runyard.app.state_dir import lasting_secret, write_private, writing_in
from runyard.config import state_files
from runyard.wire.invitation import BadInvitation, Invitation
from runyard.wire.uplink import Memory, Uplink

MEMORY_FILE = "controllers.json"

_MEMORY = TypeAdapter(dict[str, Memory])  # under the pin, so that it is not taken for another fleet's


def uplink_for(state_dir: Path, invitation: Invitation) -> Uplink:
    """The credential follows from a key that is on disk first, so a join that is cut short can be repeated.

    It differs for each invitation, so no controller learns the one that another accepts.
    """
    key = lasting_secret(state_dir / state_files.AGENT_KEY)
    credential = hmac.digest(key.encode(), invitation.pin + invitation.secret, "sha256").hex()
    file, pin, memory = state_dir / MEMORY_FILE, invitation.pin.hex(), None
    with suppress(OSError, ValueError):
        memory = _MEMORY.validate_json(file.read_bytes()).get(pin)
    return Uplink(invitation, credential, memory=memory, remember=partial(_write_memory, file, pin))


def _write_memory(file: Path, pin: str, memory: Memory) -> None:
    with suppress(OSError):  # a full disk must not stop the agent
        write_private(file, _MEMORY.dump_json({pin: memory}).decode())


def remember(state_dir: Path, invitation: Invitation) -> None:
    """A plain `runyard agent` connects by it from then on, and uses it up if it is new."""
    with writing_in(state_dir):
        write_private(state_dir / state_files.INVITATION, invitation.text)


def saved(state_dir: Path) -> Invitation | None:
    try:
        return Invitation.parse((state_dir / state_files.INVITATION).read_text())
    except (OSError, ValueError, BadInvitation):
        return None
