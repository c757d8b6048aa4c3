"""`aws deploy`: everything is looked up and agreed before anything is changed. It touches no instance."""

import asyncio
import json
import secrets
from dataclasses import dataclass, replace
from importlib import metadata

from runyard.app.deploy import archive
from runyard.app.deploy.alert_urls import checked_urls
from runyard.app.deploy.dialogue import Dialogue, Tell
from runyard.app.deploy.lambda_config import lambda_config
from runyard.app.deploy.login import checked_secret, stack_credential
from runyard.app.deploy.webhooks import register_webhook
from runyard.aws.account import Account, AwsError
from runyard.aws.deployment import Deployment, save_deployment
from runyard.aws.stack import uploads
from runyard.aws.stack.bucket import Bucket
from runyard.aws.stack.ceiling import Charge, caveats, charges
from runyard.aws.stack.formation import Stack, apply_stack, find_stack
from runyard.aws.stack.images import bootable, delete_old_bakes
from runyard.aws.stack.instances import live_instances
from runyard.aws.stack.limits import Caution, ensure_spot_role, quota_cautions
from runyard.aws.stack.network import Network, find_network, route_cautions
from runyard.aws.stack.secrets import ALERTS, GITHUB, WEBHOOK, read_secret, set_secret
from runyard.aws.stack.template import LAMBDA_DIGEST, bundle_digest, logical_id, template
from runyard.aws.stack.uploads import Upload
from runyard.config.editing import editing
from runyard.config.settings import AwsSettings, Settings


@dataclass(frozen=True, slots=True)
class Deployed:
    stack: str
    region: str
    controller: str
    controller_policy: str | None  # for the user to attach to a local controller's credentials
    alarm_topic: str | None  # for the user to subscribe to, with a Lambda controller
    webhook_url: str
    webhooks: list[str]  # where it is registered
    most_monthly_usd: float
    cautions: list[Caution]


@dataclass(frozen=True, slots=True)
class _Plan:
    uploads: list[Upload]  # the template first
    networks: dict[str, Network]
    parameters: dict[str, str]
    charges: list[Charge]
    cautions: list[Caution]

    @property
    def most_monthly_usd(self) -> float:
        return round(sum(charge.usd for charge in self.charges), 2)


def deploy(settings: Settings, serverless: bool, ask_first: bool, dialogue: Dialogue) -> Deployed:
    aws, tell = replace(settings.aws, serverless=serverless), dialogue.tell
    account, kind = Account(aws.stack, aws.region), "lambda" if serverless else "local"
    plan = _plan(account, aws, kind)
    config = lambda_config(settings) if serverless else ""
    alert_urls = checked_urls(settings.alerts) if serverless else None
    github_secret = _github_secret(account, settings, plan, dialogue) if serverless else None
    _show(account, aws, kind, plan, tell)
    if ask_first:
        dialogue.require("Deploy?", "Answer y, or pass --yes.")

    tell("- Packaging runyard")
    _package(aws, plan, sends_alerts=bool(alert_urls))
    _refuse_to_strand(account, aws, kind)  # again, as the question may have waited for long
    plan.cautions.extend(ensure_spot_role(account, aws.pools))
    tell(f"- Uploading to {account.bucket}")
    bucket = Bucket(account)
    bucket.ensure()
    bucket.put(plan.uploads)
    webhook_secret = read_secret(account, WEBHOOK) or secrets.token_hex(32)
    set_secret(account, WEBHOOK, webhook_secret)
    if github_secret:
        set_secret(account, GITHUB, github_secret)
    tell("- Waiting for CloudFormation, which can take a few minutes")
    stack = apply_stack(account, bucket.url_of(plan.uploads[0]), plan.parameters)
    set_secret(account, ALERTS, alert_urls)  # now that the Lambda's package can send to them
    save_deployment(account, _deployment(stack, plan, aws, config))
    if settings.file and serverless != settings.aws.serverless:
        with editing(settings.file) as draft:
            draft.set(("aws", "controller"), kind)
    tell("- Registering the webhook")
    url = stack.outputs["WebhookUrl"]
    registered, cautions = asyncio.run(register_webhook(account, settings, url, webhook_secret))

    if not serverless:
        set_secret(account, GITHUB, None)
    bucket.retire_all_but(plan.uploads)
    for image in delete_old_bakes(account, {pool.image for pool in aws.pools}):
        tell(f"- Deleted {image}, an earlier bake")
    return Deployed(
        aws.stack,
        account.region,
        kind,
        stack.outputs.get("ControllerPolicyArn"),
        stack.outputs.get("AlarmTopicArn"),
        url,
        registered,
        plan.most_monthly_usd,
        plan.cautions + cautions,
    )


def _plan(account: Account, aws: AwsSettings, kind: str) -> _Plan:
    body = Upload.of(uploads.TEMPLATE, json.dumps(template(aws)).encode())
    scripts = [*filter(None, map(uploads.setup_script, aws.pools))]
    _refuse_to_strand(account, aws, kind)
    networks, parameters = {}, {}
    for pool in aws.pools:
        networks[pool.spec.name] = network = find_network(account, pool)
        parameters[logical_id(pool, "Vpc")] = network.vpc
        if pool.image:
            parameters[logical_id(pool, "RootDevice")] = bootable(account, pool, pool.image).root_device
    public = {name for name, network in networks.items() if network.public}
    cautions = [*quota_cautions(account, aws.pools)]
    for pool in aws.pools:
        cautions += route_cautions(account, pool, networks[pool.spec.name])
    return _Plan([body, *scripts], networks, parameters, [*charges(aws, public)], cautions)


def _refuse_to_strand(account: Account, aws: AwsSettings, kind: str) -> None:
    stack, pools = find_stack(account), {pool.spec.name for pool in aws.pools}
    live = live_instances(account)
    wait = "Run `runyard pool sleep`, and deploy once they have ended."
    if live and stack and (now := stack.outputs.get("Controller", kind)) != kind:
        raise AwsError(
            f"The controller cannot change from {now} to {kind} while there are instances: "
            f"{', '.join(each.id for each in live)}. {wait}"
        )
    if dropped := sorted({each.pool for each in live} - pools):
        raise AwsError(f"The config no longer has {', '.join(dropped)}, which still has instances. {wait}")


def _github_secret(account: Account, settings: Settings, plan: _Plan, dialogue: Dialogue) -> str:
    policy = settings.policy
    if not (policy.repos or policy.owners or policy.orgs):
        raise AwsError("The Lambda would serve nothing. Set github.repos or github.orgs in the config.")
    credential, borrowed = stack_credential(account, settings.github)
    secret, cautions = asyncio.run(checked_secret(settings, credential))
    plan.cautions.extend(cautions)
    if borrowed:
        dialogue.require(
            "The Lambda needs a GitHub credential. Store your `gh` login, with all its rights, in AWS?",
            "Answer y, or give a credential of its own: GITHUB_TOKEN, [github] token_file or [github.app].",
        )
    return secret


def _show(account: Account, aws: AwsSettings, kind: str, plan: _Plan, tell: Tell) -> None:
    stack, place = find_stack(account), f"{account.region} of account {account.identity['Account']}"
    tell(f"{'Changing the' if stack else 'A new'} stack {aws.stack}, in {place}")
    before = stack.outputs.get("Controller", kind) if stack else kind
    tell(f"Controller: {kind}" + ("" if before == kind else f", in place of {before}"))
    if aws.serverless:
        tell("A Lambda serves the pools alone, and none of your own machines.")
    tell(f"\nThe most that a month can cost: ${plan.most_monthly_usd:,.2f}")
    for charge in plan.charges:
        tell(f"{f'${charge.usd:,.2f}':>12}  {charge.what}")
    tell("\n".join((*caveats(aws), "", *(f"! {each.says} [{each.code}]" for each in plan.cautions))))


def _package(aws: AwsSettings, plan: _Plan, sends_alerts: bool) -> None:
    packages = {LAMBDA_DIGEST: Upload.of(uploads.LAMBDA_ZIP, archive.lambda_zip(sends_alerts))}
    for arch in {pool.spec.arch for pool in aws.pools}:
        packages[bundle_digest(arch)] = Upload.of(uploads.BUNDLE, archive.instance_bundle(arch))
    plan.uploads.extend(packages.values())
    plan.parameters.update({name: upload.stored.sha256 for name, upload in packages.items()})


def _deployment(stack: Stack, plan: _Plan, aws: AwsSettings, config: str) -> Deployment:
    return Deployment(
        aws.serverless,
        metadata.version("runyard"),
        stack.outputs["InstanceRoleId"],
        {name: [*network.subnets] for name, network in plan.networks.items()},
        stack.outputs["WebhookUrl"],
        config,
        plan.parameters[LAMBDA_DIGEST],
        [sorted(pool.spec.labels) for pool in aws.pools],
    )
