"""What an instance wrote to its console, which EC2 forgets soon after the instance has ended."""

from runyard.aws.account import AWS_ERRORS, Account, code_of
from runyard.aws.stack.uploads import BOOT_LOGS


def read_console(account: Account, instance_id: str) -> str:
    ec2 = account.client("ec2")
    try:
        output: str = ec2.get_console_output(InstanceId=instance_id, Latest=True).get("Output", "")
    except AWS_ERRORS:  # older types have only the copy that EC2 makes at a change of state
        output = ""
    return output or ec2.get_console_output(InstanceId=instance_id).get("Output", "")


def save_boot_log(account: Account, instance_id: str) -> bool:
    """False if there is none yet."""
    if text := read_console(account, instance_id):
        account.client("s3").put_object(Bucket=account.bucket, Key=_key(instance_id), Body=text.encode())
    return bool(text)


def saved_boot_log(account: Account, instance_id: str) -> str | None:
    try:
        found = account.client("s3").get_object(Bucket=account.bucket, Key=_key(instance_id))
    except AWS_ERRORS as error:
        if code_of(error) == "NoSuchKey":
            return None
        raise
    text: str = found["Body"].read().decode(errors="replace")
    return text


def saved_boot_logs(account: Account) -> list[str]:
    """The ids of the instances, the newest first."""
    pages = (
        account.client("s3")
        .get_paginator("list_objects_v2")
        .paginate(Bucket=account.bucket, Prefix=BOOT_LOGS)
    )
    logs = [(each["LastModified"], each["Key"]) for page in pages for each in page.get("Contents", ())]
    return [name.removeprefix(BOOT_LOGS).removesuffix(".txt") for _, name in sorted(logs, reverse=True)]


def _key(instance_id: str) -> str:
    return f"{BOOT_LOGS}{instance_id}.txt"
