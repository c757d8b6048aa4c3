"""What an operator can tell the controller to do. Each is answered by one `Reply`, at once or when done."""

from runyard.core.standing import Errand, Supervisor
from runyard.core.values import value


@value
class DrainHost:
    """Its jobs finish, and it takes no more until it is resumed."""

    host: str


@value
class ResumeHost:
    host: str


@value
class RemoveHost:
    """Refused while it has a job or a runner, unless `force`, which forgets them and ends none."""

    host: str
    force: bool = False


@value
class AddRunner:
    scope: str
    host: str = ""  # empty: the first tier that is in touch
    name: str = ""
    labels: frozenset[str] = frozenset()
    supervisor: Supervisor | None = None


@value
class TendRunner:
    runner: str  # its name, `scope:name` or folder
    errand: Errand  # any but ADD


@value
class Migrate:
    """Serve a scope that has adopted runners with single-use ones."""

    scope: str
    undo: bool = False


@value
class WakePool:
    """Have this many instances for a while, work or no work. It also lifts a pause after failed boots."""

    pool: str  # empty: the only one
    count: int


@value
class SleepPool:
    """Retire each instance. The next job wakes the pool."""

    pool: str  # empty: all of them
    force: bool = False


@value
class RetireInstance:
    """It takes no more jobs, and ends once those that it has are over. `force` ends it, and them, at once."""

    instance_id: str
    force: bool = False


PoolCommand = WakePool | SleepPool | RetireInstance
Command = DrainHost | ResumeHost | RemoveHost | AddRunner | TendRunner | Migrate | PoolCommand


class Refused(Exception):
    """Raised while a command is recorded. Its text is the reply."""


@value
class Reply:
    ok: bool
    lines: tuple[str, ...]
