"""The images that pools boot, and those that bake has made."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from runyard.aws.account import Account, AwsError
from runyard.aws.names import POOL_TAG
from runyard.aws.stack.tags import BAKE_TAG, BASE_TAG, tags_of
from runyard.aws.stack.template import amazon_linux
from runyard.config.settings import PoolSettings

_ARCHES = {"x86_64": "x64", "arm64": "arm64"}


@dataclass(frozen=True, slots=True)
class Image:
    id: str
    state: str
    arch: str
    root_device: str
    disk_gb: int
    snapshots: tuple[str, ...]
    made_at: str
    tags: dict[str, str]

    @property
    def base(self) -> str | None:
        """What `image` would be had nothing been baked."""
        return (self.tags.get(BASE_TAG) or None) if BAKE_TAG in self.tags else self.id


def find_image(account: Account, image_id: str) -> Image | None:
    return next(iter(_described(account, {"image-id": image_id}, IncludeDeprecated=True)), None)


def bootable(account: Account, pool: PoolSettings, image_id: str | None) -> Image:
    """None is the newest Amazon Linux. Raises `AwsError` for one that this pool's instances cannot boot."""
    if image_id is None:
        image_id = account.client("ssm").get_parameter(Name=amazon_linux(pool))["Parameter"]["Value"]
    table, image = f"pools.{pool.spec.name}", find_image(account, image_id)
    if image is None or image.state != "available":
        raise AwsError(f"{image_id} is not available in {account.region}. Correct or remove {table}.image.")
    if image.arch != pool.spec.arch:
        raise AwsError(
            f"{image_id} is for {image.arch}, and {table}.instance_types are {pool.spec.arch}. "
            f"Correct or remove {table}.image."
        )
    if image.disk_gb > pool.disk_gb:
        raise AwsError(f"{image_id} needs a disk of {image.disk_gb} GB. Raise {table}.disk_gb.")
    return image


def baked_images(account: Account) -> list[Image]:
    """Oldest first."""
    found = _described(account, {f"tag:{BAKE_TAG}": account.names.stack}, Owners=["self"])
    return sorted(found, key=lambda image: image.made_at)


def delete_image(account: Account, image: Image) -> None:
    ec2 = account.client("ec2")
    ec2.deregister_image(ImageId=image.id)
    for snapshot in image.snapshots:
        ec2.delete_snapshot(SnapshotId=snapshot)


def delete_old_bakes(account: Account, in_use: Collection[str | None]) -> list[str]:
    """A pool's newest stays, since it may be about to be deployed."""
    images = baked_images(account)
    newest = {image.tags.get(POOL_TAG): image.id for image in images}.values()
    old = [image for image in images if image.id not in in_use and image.id not in newest]
    for image in old:
        delete_image(account, image)
    return [image.id for image in old]


def delete_stray_snapshots(account: Account) -> None:
    """Those of an image whose deletion was cut short."""
    ec2, ours = account.client("ec2"), {"Name": f"tag:{BAKE_TAG}", "Values": [account.names.stack]}
    for snapshot in ec2.describe_snapshots(OwnerIds=["self"], Filters=[ours])["Snapshots"]:
        ec2.delete_snapshot(SnapshotId=snapshot["SnapshotId"])


def _described(account: Account, having: dict[str, str], **options: object) -> list[Image]:
    filters = [{"Name": name, "Values": [value]} for name, value in having.items()]
    return [*map(_image, account.client("ec2").describe_images(Filters=filters, **options)["Images"])]


def _image(found: dict[str, Any]) -> Image:
    disks = {each["DeviceName"]: each["Ebs"] for each in found["BlockDeviceMappings"] if "Ebs" in each}
    root = found.get("RootDeviceName", "")
    return Image(
        found["ImageId"],
        found["State"],
        _ARCHES.get(found["Architecture"], found["Architecture"]),
        root,
        disks.get(root, {}).get("VolumeSize", 0),
        tuple(disk["SnapshotId"] for disk in disks.values() if "SnapshotId" in disk),
        found["CreationDate"],
        tags_of(found),
    )
