"""Finding out why an instance did not boot."""

from dataclasses import dataclass

from runyard.aws.account import AWS_ERRORS, Account, AwsError, code_of
from runyard.aws.boot_logs import read_console, saved_boot_log, saved_boot_logs
from runyard.aws.deployment import load_deployment
from runyard.config.settings import AwsSettings
from runyard.core.pools import is_instance_id

OTHERS_NAMED = 10


@dataclass(frozen=True, slots=True)
class BootLog:
    instance_id: str
    saved: bool  # False: from the console, just now
    text: str
    others: list[str]  # instances with a saved log, the newest first; only if none was named


def find_boot_log(settings: AwsSettings, instance_id: str) -> BootLog:
    """With no id, the newest that was saved. Raises `AwsError`."""
    if instance_id and not is_instance_id(instance_id):
        raise AwsError(f"{instance_id!r} is not an instance's id. See `runyard pool status`.")
    account = Account(settings.stack, settings.region)
    load_deployment(account)  # for its word on a stack that is missing
    try:
        ids = [instance_id] if instance_id else saved_boot_logs(account)
        if not ids:
            raise AwsError("No failed boot has left a log. Name an instance to see its console.")
        saved = saved_boot_log(account, ids[0])
        if text := saved or read_console(account, ids[0]):
            return BootLog(ids[0], saved is not None, text, ids[1 : OTHERS_NAMED + 1])
    except AWS_ERRORS as error:
        if code_of(error) != "InvalidInstanceID.NotFound":
            raise AwsError(f"Cannot read the log: {error}") from error
    raise AwsError(f"No log of {instance_id} is saved, and EC2 has none. A new instance takes a few minutes.")
