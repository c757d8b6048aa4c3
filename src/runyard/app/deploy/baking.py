"""`aws bake`: an image for each pool, on which a boot has nothing left to install."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from runyard.app.deploy import archive
from runyard.app.deploy.dialogue import Tell
from runyard.app.deploy.login import runner_packages
from runyard.aws.account import Account, AwsError
from runyard.aws.deployment import load_deployment
from runyard.aws.stack import uploads
from runyard.aws.stack.bucket import Bucket
from runyard.aws.stack.builder import BAKE_S, await_bake, builder, make_image
from runyard.aws.stack.images import bootable, find_image
from runyard.aws.stack.limits import Caution
from runyard.aws.stack.uploads import Upload
from runyard.aws.user_data import Boot
from runyard.config.editing import editing
from runyard.config.settings import PoolSettings, Settings
from runyard.core.hosts import RunnerPackage
from runyard.github.errors import GitHubError


@dataclass(frozen=True, slots=True)
class Baked:
    images: dict[str, str]  # by pool
    cautions: list[Caution]


def bake(settings: Settings, only: str | None, tell: Tell) -> Baked:
    pools = [pool for pool in settings.aws.pools if only is None or pool.spec.name == only.lower()]
    if not pools:
        known = ", ".join(pool.spec.name for pool in settings.aws.pools)
        raise AwsError(f"There is no pool {only!r}. The config has: {known}.")
    account = Account(settings.aws.stack, settings.aws.region)
    subnets, baked = load_deployment(account).subnets, Baked({}, [])
    if new := [pool.spec.name for pool in pools if pool.spec.name not in subnets]:
        raise AwsError(f"The stack does not have {', '.join(new)} yet. Run `runyard aws deploy` first.")
    try:
        packages = asyncio.run(runner_packages(account, settings))
    except GitHubError as error:
        raise AwsError(f"GitHub did not say which runner to bake in: {error}.") from None
    for pool in pools:
        name = pool.spec.name
        if (runner := _runner(packages, pool)) is None:
            says = f"{name}: GitHub offers no open download with a checksum, so each boot fetches the runner."
            baked.cautions.append(Caution("runner-not-baked", says))
        baked.images[name] = _bake(account, pool, subnets[name], runner, tell)
        tell(f"- {name}: made {baked.images[name]}")
        set_image(settings, name, baked.images[name])
    return baked


def set_image(settings: Settings, pool: str, image: str | None) -> None:
    assert settings.file, "pools come only from a file"
    with editing(settings.file) as draft:
        for written in draft.get(("pools",)) or ():
            if written.strip().lower() != pool:
                continue
            if image:
                draft.set(("pools", written, "image"), image)
            else:
                draft.remove(("pools", written, "image"))


def _runner(packages: Sequence[RunnerPackage], pool: PoolSettings) -> RunnerPackage | None:
    """A download token must stay out of user-data."""
    usable = (each for each in packages if each.sha256 and not each.download_token)
    return next((each for each in usable if (each.os, each.arch) == ("linux", pool.spec.arch)), None)


def _bake(
    account: Account, pool: PoolSettings, subnets: Sequence[str], runner: RunnerPackage | None, tell: Tell
) -> str:
    name, script = pool.spec.name, uploads.setup_script(pool)
    present = find_image(account, pool.image) if pool.image else None
    base_id = present.base if present else pool.image
    base = bootable(account, pool, base_id)
    tell(f"- {name}: packaging runyard")
    bundle = Upload.of(uploads.BUNDLE, archive.instance_bundle(pool.spec.arch))
    Bucket(account).put(filter(None, (bundle, script)))
    stored = script.stored if script else None
    boot = Boot(
        account.names.stack, account.region, account.bucket, name, bundle.stored, stored, runner, BAKE_S
    )
    with builder(account, pool, base, subnets, boot) as instance_id:
        tell(f"- {name}: installing on {instance_id}, from {base.id}, which takes some minutes")
        await_bake(account, instance_id)
        tell(f"- {name}: taking the image, which takes some more")
        return make_image(account, pool, instance_id, base_id)
