"""One instance that runs the bake script, and the image of its disk."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product

from runyard.aws.account import AWS_ERRORS, Account, AwsError, code_of
from runyard.aws.boot_logs import read_console
from runyard.aws.names import POOL_TAG
from runyard.aws.stack.images import Image, delete_image, find_image
from runyard.aws.stack.instances import end_instance, live_instances
from runyard.aws.stack.tags import BAKE_TAG, BASE_TAG, as_tags
from runyard.aws.stack.template import instance_terms
from runyard.aws.user_data import BAKE_FAILED, BAKE_SUCCEEDED, LINGER_MINUTES, Boot, bake_script
from runyard.config.settings import PoolSettings

POLL_S = 5
BAKE_S = 3600
NEW_ID_S = 180  # for which EC2 may deny knowing an id that it gave out
LOG_LINES = 60
_ELSEWHERE = ("Unsupported", "InsufficientInstanceCapacity", "InsufficientFreeAddressesInSubnet")


@contextmanager
def builder(
    account: Account, pool: PoolSettings, base: Image, subnets: Sequence[str], boot: Boot
) -> Iterator[str]:
    """Yields its id."""
    instance_id = _launch(account, pool, base, subnets, bake_script(boot))
    try:
        yield instance_id
    finally:
        for _ in _polls(NEW_ID_S):
            if end_instance(account, instance_id):
                break


def await_bake(account: Account, instance_id: str) -> None:
    """Raises `AwsError`, with the end of the log."""
    log, seen, problem = "", False, "did not finish in time"
    for _ in _polls(BAKE_S + 600):
        alive = any(each.id == instance_id for each in live_instances(account, BAKE_TAG))
        log = _console(account, instance_id) or log
        if BAKE_FAILED in log or (seen and not alive):
            problem = "failed" if BAKE_FAILED in log else "ended early"
            break
        if BAKE_SUCCEEDED in log:
            return
        seen |= alive
    shown = (f"  {line}" for line in log.splitlines()[-LOG_LINES:] or ["(empty)"])
    raise AwsError("\n".join((f"The builder {instance_id} {problem}. The end of its log:", *shown)))


def make_image(account: Account, pool: PoolSettings, instance_id: str, base_id: str | None) -> str:
    name, stack = pool.spec.name, account.names.stack
    tags = as_tags({BAKE_TAG: stack, POOL_TAG: name, BASE_TAG: base_id or ""})
    image_id: str = account.client("ec2").create_image(
        InstanceId=instance_id,
        Name=f"{stack}-{name}-{time.strftime('%Y%m%d-%H%M', time.gmtime())}-{secrets.token_hex(3)}",
        NoReboot=True,  # its disk is synced, and a reboot would call off its own end
        TagSpecifications=[{"ResourceType": kind, "Tags": tags} for kind in ("image", "snapshot")],
    )["ImageId"]
    image = None
    try:
        for _ in _polls(LINGER_MINUTES * 60):
            if (image := find_image(account, image_id)) and image.state != "pending":
                break
    finally:
        if image and image.state != "available":
            delete_image(account, image)
    if image is None or image.state != "available":
        raise AwsError(f"EC2 did not finish the image {image_id}. Bake again.")
    return image_id


def _launch(account: Account, pool: PoolSettings, base: Image, subnets: Sequence[str], script: str) -> str:
    """Not from the launch template, whose user-data and image are those of the fleet."""
    ec2, names = account.client("ec2"), account.names
    template = ec2.describe_launch_template_versions(
        LaunchTemplateName=names.launch_template(pool.spec.name), Versions=["$Latest"]
    )["LaunchTemplateVersions"][0]["LaunchTemplateData"]
    tags = as_tags({BAKE_TAG: names.stack, "Name": f"{names.stack}-{pool.spec.name}-builder"})
    request = {
        **instance_terms(pool, base.root_device),
        **{key: template[key] for key in ("IamInstanceProfile", "SecurityGroupIds")},
        "ImageId": base.id,
        "UserData": script,
        "TagSpecifications": [{"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")],
    }
    for kind, subnet in product(pool.instance_types, subnets):
        try:
            answer = ec2.run_instances(**request, InstanceType=kind, SubnetId=subnet, MinCount=1, MaxCount=1)
        except AWS_ERRORS as error:
            if code_of(error) not in _ELSEWHERE:
                raise
        else:
            return str(answer["Instances"][0]["InstanceId"])
    raise AwsError(f"EC2 has none of {', '.join(pool.instance_types)} in the pool's subnets now. Try later.")


def _console(account: Account, instance_id: str) -> str:
    try:
        return read_console(account, instance_id)
    except AWS_ERRORS as error:
        if code_of(error) in ("InvalidInstanceID.NotFound", "IncorrectInstanceState"):
            return ""
        raise


def _polls(limit_s: float) -> Iterator[None]:
    ends_at = time.monotonic() + limit_s
    while time.monotonic() < ends_at:
        yield
        time.sleep(POLL_S)
