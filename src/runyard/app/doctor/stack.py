"""The pools' stack, with the user's AWS credentials. Importing this needs boto3."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from runyard.app.deploy.login import stack_credential
from runyard.app.doctor.findings import Finding, Level, explained
from runyard.app.doctor.visit import Visit
from runyard.app.serverless.access import open_stack
from runyard.aws.account import AWS_ERRORS, Account, AwsError
from runyard.aws.deployment import Deployment, load_deployment
from runyard.config.settings import Settings
from runyard.github.credentials import Credential, find_credential
from runyard.insight.state import State

_DEPLOY = "Run `runyard aws deploy`"


def lambdas_credential(settings: Settings) -> Credential:
    with suppress(AwsError, *AWS_ERRORS):  # `stack` says why
        return stack_credential(Account(settings.aws.stack, settings.aws.region), settings.github)[0]
    return find_credential(settings.github)


async def published_state(settings: Settings) -> State | None:
    with tempfile.TemporaryDirectory() as scratch:  # for the copy of the history, which is not wanted
        try:
            async with open_stack(replace(settings, state_dir=Path(scratch))) as access:
                return await access.look(0)
        except AwsError:
            return None  # `stack` says why


def stack(visit: Visit) -> Iterator[Finding]:
    for pool in visit.state.pools if visit.state else ():
        if pool.held:
            yield explained(Level.WARNING, f"The pool {pool.name}", pool.held)
    aws = visit.settings.aws
    try:
        deployment = load_deployment(Account(aws.stack, aws.region))
    except AwsError as error:
        if error.__cause__ is None:
            says, _, fix = str(error).partition(". ")
            yield Finding(Level.FAULT, "stack-missing", says, fix or _DEPLOY)
        else:
            level = Level.UNKNOWN if visit.state else Level.FAULT  # the controller has credentials of its own
            yield Finding(level, "stack-unreadable", str(error), "Check this shell's AWS credentials")
        return
    controller = "the Lambda" if deployment.serverless else "a machine of yours"
    well = Finding(Level.OK, "stack", f"{aws.stack} is deployed with every pool, for {controller} to drive")
    yield from [*_drift(visit, deployment)] or [well]


def _drift(visit: Visit, deployment: Deployment) -> Iterator[Finding]:
    aws = visit.settings.aws
    if deployment.serverless != aws.serverless:
        controller = "lambda" if deployment.serverless else "local"
        says = f'{aws.stack} was deployed with aws.controller = "{controller}"'
        yield Finding(Level.FAULT, "stack-controller", says, _DEPLOY)
    if deployment.version != (ours := version("runyard")):
        says = f"{aws.stack} has runyard {deployment.version}, and this is {ours}"
        yield Finding(Level.WARNING, "stack-version", says, _DEPLOY)
    for pool in aws.pools:
        if pool.spec.name not in deployment.subnets:
            yield Finding(
                Level.FAULT, "pool-undeployed", f"The pool {pool.spec.name} is not deployed", _DEPLOY
            )
