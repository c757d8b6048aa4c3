"""`aws destroy`. Each step finds for itself what is left, so it is safe to repeat."""

import asyncio
from dataclasses import dataclass

from runyard.app.deploy.baking import set_image
from runyard.app.deploy.dialogue import Tell
from runyard.app.deploy.webhooks import unregister_webhook
from runyard.aws.account import Account, AwsError
from runyard.aws.stack.bucket import Bucket
from runyard.aws.stack.formation import delete_stack, find_stack
from runyard.aws.stack.images import baked_images, delete_image, delete_stray_snapshots
from runyard.aws.stack.instances import end_instance, live_instances
from runyard.aws.stack.limits import Caution
from runyard.aws.stack.secrets import ALERTS, GITHUB, WEBHOOK, set_secret
from runyard.aws.stack.tags import BAKE_TAG
from runyard.config.settings import Settings


@dataclass(frozen=True, slots=True)
class Destroyed:
    stack: str
    region: str
    existed: bool
    instances: list[str]
    images: list[str]
    cautions: list[Caution]


def destroy(settings: Settings, force: bool, tell: Tell) -> Destroyed:
    account = Account(settings.aws.stack, settings.aws.region)
    stack, ended, cautions = find_stack(account), set(), list[Caution]()
    # Any instance may be given a job at any moment, whatever it last reported.
    if not force and (live := live_instances(account)):
        raise AwsError(
            f"A job may be running on {', '.join(each.id for each in live)}. Run `runyard pool sleep` "
            "and destroy once they have ended, or pass --force to kill their jobs."
        )

    def end_all() -> None:
        for each in (*live_instances(account), *live_instances(account, BAKE_TAG)):
            if end_instance(account, each.id):
                ended.add(each.id)

    if stack and (url := stack.outputs.get("WebhookUrl")):
        tell("- Removing the webhook")
        cautions += asyncio.run(unregister_webhook(account, settings, url))
    end_all()
    if stack:
        tell("- Waiting for CloudFormation, which can take a few minutes")
        # Until its launch templates have gone, a controller may start more, and those hold the stack back.
        delete_stack(account, meanwhile=end_all)
        end_all()
    for name in (GITHUB, WEBHOOK, ALERTS):
        set_secret(account, name, None)
    had_bucket = Bucket(account).delete()
    images = _delete_bakes(account, settings)
    existed = bool(stack or had_bucket or ended or images)
    return Destroyed(settings.aws.stack, account.region, existed, sorted(ended), images, cautions)


def _delete_bakes(account: Account, settings: Settings) -> list[str]:
    """The config goes back to each base image, so that it can be deployed again."""
    images = {image.id: image for image in baked_images(account)}
    for pool in settings.aws.pools:
        if image := images.get(pool.image or ""):
            set_image(settings, pool.spec.name, image.base)
    for image in images.values():
        delete_image(account, image)
    delete_stray_snapshots(account)
    return [*images]
