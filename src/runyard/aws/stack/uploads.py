"""What deploy puts in the bucket. Each object is named by its digest, so none is ever overwritten."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Self

from runyard.aws.user_data import Stored
from runyard.config.errors import ConfigError
from runyard.config.settings import PoolSettings

FOR_INSTANCES, FOR_THE_STACK = "instance/", "stack/"
BOOT_LOGS = "boot-logs/"
BUNDLE = FOR_INSTANCES + "bundle-{}.tar.gz"
SETUP_SCRIPT = FOR_INSTANCES + "setup-{}"
LAMBDA_ZIP = FOR_THE_STACK + "lambda-{}.zip"
TEMPLATE = FOR_THE_STACK + "template-{}.json"
MOST_SCRIPT_KB = 1024


@dataclass(frozen=True, slots=True)
class Upload:
    stored: Stored
    content: bytes = field(repr=False)

    @classmethod
    def of(cls, kind: str, content: bytes) -> Self:
        return cls(stored(kind, sha256(content).hexdigest()), content)


def stored(kind: str, digest: str) -> Stored:
    return Stored(kind.format(digest), digest)


def setup_script(pool: PoolSettings) -> Upload | None:
    """Raises `ConfigError`."""
    if (path := pool.setup_script) is None:
        return None
    try:
        with path.open("rb") as file:
            content = file.read(MOST_SCRIPT_KB * 1024 + 1)
    except OSError as error:
        problem = f"cannot be read ({error.strerror}); check its path and its permissions"
    else:
        if len(content) > MOST_SCRIPT_KB * 1024:
            problem = f"is over {MOST_SCRIPT_KB} KB; have it download what is large"
        elif b"\0" in content or content.startswith((b"\xff\xfe", b"\xfe\xff")):
            problem = "is not plain text; save it as UTF-8"
        elif b"\r" in content and b"\n" not in content:  # a shell would take it all for one comment
            problem = "ends its lines with CR alone; save it with LF"
        else:
            return Upload.of(SETUP_SCRIPT, content)
    raise ConfigError(None, [(f"pools.{pool.spec.name}.setup_script", f"{path} {problem}")])
