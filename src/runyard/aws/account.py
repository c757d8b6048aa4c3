"""The way in to AWS."""

import threading
from functools import cached_property
from typing import Any

from runyard.aws.names import Names
from runyard.config.extras import how_to_get

try:
    import boto3
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
except ModuleNotFoundError:
    raise SystemExit(f"Pools need boto3. {how_to_get('aws')}.") from None

Client = Any  # boto3 makes its clients at run time
AWS_ERRORS: tuple[type[Exception], ...] = (BotoCoreError, ClientError)

# A read may be a long poll of 20 s. Our own loops retry, so botocore need only ride out a blip.
_CONFIG = Config(
    connect_timeout=5,
    read_timeout=25,
    retries={"mode": "standard", "total_max_attempts": 2},
    max_pool_connections=20,
)


class AwsError(Exception):
    """Its text is for the user, and names the fix."""


STACK_ERRORS: tuple[type[Exception], ...] = (AwsError, *AWS_ERRORS)


class Account:
    """One stack, in the account that the usual credentials lead to. Threads may share its clients."""

    def __init__(self, stack: str, region: str | None) -> None:
        self.names = Names(stack)
        try:
            self._session = boto3.Session(region_name=region)
        except BotoCoreError as error:
            raise AwsError(f"{error}. Check AWS_PROFILE.") from None
        if not self._session.region_name:
            raise AwsError("No AWS region is set. Give the pool a `region`, or set AWS_DEFAULT_REGION.")
        self.region: str = self._session.region_name
        self._clients: dict[str, Client] = {}
        self._making = threading.Lock()  # a session is not thread-safe

    def client(self, service: str) -> Client:
        """Raises one of `AWS_ERRORS`."""
        with self._making:
            if service not in self._clients:
                # They can be late in a boot, and a client that is made without them never looks again.
                if self._session.get_credentials() is None:
                    raise NoCredentialsError
                self._clients[service] = self._session.client(service, config=_CONFIG)
            return self._clients[service]

    @cached_property
    def identity(self) -> dict[str, str]:
        """`Account`, `Arn` and `UserId`. Asking needs no permission."""
        found: dict[str, str] = self.client("sts").get_caller_identity()
        return found

    @property
    def bucket(self) -> str:
        return self.names.bucket(self.identity["Account"], self.region)


def code_of(error: Exception) -> str:
    """AWS's code for an error. Empty if AWS gave no answer."""
    return error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""
