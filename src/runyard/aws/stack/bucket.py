"""The stack's bucket. The stack is made from what it holds, so it cannot be a part of the stack."""

from collections.abc import Iterable, Iterator
from typing import Any

from runyard.aws.account import AWS_ERRORS, Account, AwsError, code_of
from runyard.aws.names import STACK_TAG
from runyard.aws.stack.tags import as_tags
from runyard.aws.stack.template import KEEP_LOGS_DAYS
from runyard.aws.stack.uploads import BOOT_LOGS, FOR_INSTANCES, FOR_THE_STACK, Upload

KEEP_RETIRED_DAYS = 7
_RETIRED = {"Key": "runyard-retired", "Value": "true"}
_EXPIRY: dict[str, dict[str, Any]] = {
    "boot-logs": {"Filter": {"Prefix": BOOT_LOGS}, "Expiration": {"Days": KEEP_LOGS_DAYS}},
    "retired": {"Filter": {"Tag": _RETIRED}, "Expiration": {"Days": KEEP_RETIRED_DAYS}},
}
_BLOCKS = ("BlockPublicAcls", "IgnorePublicAcls", "BlockPublicPolicy", "RestrictPublicBuckets")


class Bucket:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._s3 = account.client("s3")
        # Anyone could have taken the name first, and what is in it runs as root.
        self._here = {"Bucket": account.bucket, "ExpectedBucketOwner": account.identity["Account"]}

    def ensure(self) -> None:
        s3, here, region = self._s3, self._here, self._account.region
        if not self._exists():
            # S3 refuses to be told of us-east-1.
            place = (
                {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}
            )
            s3.create_bucket(Bucket=self._account.bucket, **place)
        s3.put_public_access_block(**here, PublicAccessBlockConfiguration=dict.fromkeys(_BLOCKS, True))
        encrypted = {"ApplyServerSideEncryptionByDefault": {"SSEAlgorithm": "AES256"}}
        s3.put_bucket_encryption(**here, ServerSideEncryptionConfiguration={"Rules": [encrypted]})
        s3.put_bucket_tagging(**here, Tagging={"TagSet": as_tags({STACK_TAG: self._account.names.stack})})
        rules = [{"ID": name, "Status": "Enabled", **rule} for name, rule in _EXPIRY.items()]
        s3.put_bucket_lifecycle_configuration(**here, LifecycleConfiguration={"Rules": rules})

    def put(self, uploads: Iterable[Upload]) -> None:
        present = {*self._uploaded()}
        for key, content in {each.stored.key: each.content for each in uploads}.items():
            if key not in present or self._is_retired(key):
                self._s3.put_object(**self._here, Key=key, Body=content)

    def retire_all_but(self, uploads: Iterable[Upload]) -> None:
        """Expiry counts from an object's making, so each is made anew: a booting instance may yet want it."""
        for key in {*self._uploaded()} - {each.stored.key for each in uploads}:
            if not self._is_retired(key):
                self._s3.copy_object(
                    **self._here,
                    Key=key,
                    CopySource={"Bucket": self._account.bucket, "Key": key},
                    MetadataDirective="REPLACE",
                    TaggingDirective="REPLACE",
                    Tagging="{Key}={Value}".format_map(_RETIRED),
                )

    def url_of(self, upload: Upload) -> str:
        region = self._account.region
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
        return f"https://{self._account.bucket}.s3.{region}.{domain}/{upload.stored.key}"

    def delete(self) -> bool:
        """Whether there was one."""
        if not self._exists():
            return False
        for key in [*self._keys("")]:
            self._s3.delete_object(**self._here, Key=key)
        self._s3.delete_bucket(**self._here)
        return True

    def _exists(self) -> bool:
        try:
            self._s3.head_bucket(**self._here)
        except AWS_ERRORS as error:
            if code_of(error) == "404":
                return False
            if code_of(error) == "403":
                raise AwsError(
                    f"The bucket {self._account.bucket} is another account's, or closed to these "
                    "credentials. Allow them s3:ListBucket on it, or set aws.stack to another name."
                ) from error
            raise
        return True

    def _is_retired(self, key: str) -> bool:
        return _RETIRED in self._s3.get_object_tagging(**self._here, Key=key)["TagSet"]

    def _uploaded(self) -> Iterator[str]:
        for prefix in (FOR_INSTANCES, FOR_THE_STACK):
            yield from self._keys(prefix)

    def _keys(self, prefix: str) -> Iterator[str]:
        for page in self._s3.get_paginator("list_objects_v2").paginate(**self._here, Prefix=prefix):
            yield from (each["Key"] for each in page.get("Contents", []))
