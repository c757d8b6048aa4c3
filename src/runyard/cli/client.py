"""The running controller's API. It uses the standard library alone, which imports in a tenth of the time."""

import json
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from runyard.cli.terminal import Failure
from runyard.config import state_files
from runyard.config.locate import find_config_file, find_state_dir, read_document

if TYPE_CHECKING:
    from runyard.config.settings import Settings

TIMEOUT_S = 120  # longer than the controller waits for a host to do a task


class NotRunning(Failure):
    pass


def ask(config: Path | None, method: str, path: str, body: object = None) -> Any:
    if is_serverless(config):
        from runyard.cli.stack import ask_stack  # slow to import

        status, answer = ask_stack(config, method, path, body)
    else:
        status, answer = _ask_daemon(find_state_dir(config), method, path, body)
    if status >= 400:
        raise Failure(answer["detail"])
    return answer


def fill_store(settings: "Settings") -> None:
    """A daemon writes the store in state_dir itself. A Lambda's history must be fetched."""
    if settings.aws.serverless:
        from runyard.cli.stack import copy_history

        copy_history(settings)


def is_serverless(config: Path | None) -> bool:
    aws = read_document(find_config_file(config)).get("aws")
    return isinstance(aws, dict) and aws.get("controller") == "lambda"


def _ask_daemon(state_dir: Path, method: str, path: str, body: object) -> tuple[int, Any]:
    import http.client  # with ssl and email, which no `--help` needs

    try:
        # After a crash, the address may be anyone's, and must not be sent the token.
        url = state_files.read_published(state_dir / state_files.ADDRESS)
        token = (state_dir / state_files.TOKEN).read_text().strip()
    except FileNotFoundError:
        if (state_dir / state_files.INVITATION).exists():
            raise NotRunning("This machine is an agent. Run this on the controller's machine.") from None
        raise NotRunning(
            f"runyard is not running on {state_dir}. If it is installed as a service, its log says why. "
            "Otherwise start it with `runyard up`, or pass the --config that it uses."
        ) from None
    except OSError as error:
        raise Failure(
            f"Cannot read {error.filename} ({error.strerror}). Run this with sudo, or as runyard's user."
        ) from None

    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=TIMEOUT_S)) as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, json.load(response)
    except (OSError, http.client.HTTPException, ValueError) as error:
        raise Failure(f"runyard gave no usable answer at {url} ({error}). See its log.") from None
