"""What EC2's metadata service (IMDSv2) tells an instance about itself."""

import os

import httpx2

_LINK_LOCAL = "http://169.254.169.254"


class NoMetadata(Exception):
    pass


class Metadata:
    """It heeds the same two variables as AWS's own libraries. Each method may raise `NoMetadata`."""

    def __init__(self) -> None:
        if os.environ.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true":
            raise NoMetadata("AWS_EC2_METADATA_DISABLED is set, and an instance needs its metadata.")
        endpoint = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT") or _LINK_LOCAL
        self._http = httpx2.Client(base_url=endpoint, trust_env=False, timeout=2)

    def instance_id(self) -> str:
        if found := self._read("instance-id"):
            return found
        raise NoMetadata("The metadata service names no instance. This program is for EC2 alone.")

    def is_reclaimed(self) -> bool:
        """Whether the two minutes' notice has been given."""
        return self._read("spot/instance-action") is not None

    def _read(self, path: str) -> str | None:
        try:
            # A token for each read, so that none can expire.
            token = self._http.put("latest/api/token", headers={"X-aws-ec2-metadata-token-ttl-seconds": "60"})
            headers = {"X-aws-ec2-metadata-token": token.raise_for_status().text}
            answer = self._http.get(f"latest/meta-data/{path}", headers=headers)
            return None if answer.status_code == 404 else answer.raise_for_status().text
        except httpx2.HTTPError as error:
            raise NoMetadata(f"Cannot read {path} from the metadata service: {error!r}") from error
