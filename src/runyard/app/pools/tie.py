"""The daemon's tie to its stack. All calls go out, and the user's own hosts never depend on them."""

import asyncio
import time
from contextlib import AsyncExitStack, suppress

from runyard.app.errors import CannotStart
from runyard.app.pools.post import Post
from runyard.app.tasks import in_background
from runyard.aws.account import STACK_ERRORS, Account, AwsError
from runyard.aws.aftermath import Aftermath
from runyard.aws.claim import CLAIM_LASTS_S, claim_stack
from runyard.aws.deployment import Deployment, load_deployment
from runyard.aws.ec2 import Ec2
from runyard.config.settings import AwsSettings
from runyard.controller.loop import Controller
from runyard.core.cloud import CloudCall, CloudFact, CloudFailed
from runyard.core.reasons import Problem, Reason
from runyard.threads import aside

FIRST_LOOK_WITHIN_S = 5.0
LOOK_EVERY_S = 60.0
LOOK_AGAIN_S = 10.0  # while the stack cannot be used
LONG_POLL_S = 20


class Pools:
    def __init__(self, settings: AwsSettings, fleet_id: str) -> None:
        try:
            self._account = Account(settings.stack, settings.region)
        except AwsError as error:
            raise CannotStart(str(error)) from None
        self.aftermath = Aftermath(self._account)
        self._pools = settings.pools
        self._fleet_id = fleet_id
        self._ec2: Ec2 | None = None  # while the stack is ours
        self._problem = Problem(Reason.CLOUD_ERROR, "AWS has not answered yet")

    def apply(self, settings: AwsSettings) -> None:
        self._pools = settings.pools
        if self._ec2:
            self._ec2.pools = settings.pools

    async def perform(self, call: CloudCall) -> CloudFact:
        return await self._ec2.perform(call) if self._ec2 else CloudFailed(call, self._problem)

    async def check(self) -> None:
        """Raises `CannotStart` if the stack has another controller. Any other trouble shows in `status`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_LOOK_WITHIN_S):
                await self._look()

    async def run(self, controller: Controller) -> None:
        role_id = None
        async with AsyncExitStack() as tie:
            while True:
                if role_id != (deployed := self._ec2.deployment.instance_role_id if self._ec2 else None):
                    await tie.aclose()
                    if role_id := deployed:
                        post = Post(self._account, role_id, controller, LONG_POLL_S)
                        await tie.enter_async_context(in_background(post.run()))
                await asyncio.sleep(LOOK_EVERY_S if self._ec2 else LOOK_AGAIN_S)
                try:
                    await self._look()
                except CannotStart as refusal:
                    self._ec2, self._problem = None, Problem(Reason.CLOUD_REFUSED, str(refusal))

    async def _look(self) -> None:
        try:
            deployment = await aside(self._claim)
        except STACK_ERRORS as error:
            is_missing = isinstance(error, AwsError) and error.__cause__ is None
            self._problem = Problem(Reason.CLOUD_REFUSED if is_missing else Reason.CLOUD_ERROR, str(error))
            return
        self._ec2 = self._ec2 or await aside(Ec2, self._account, deployment, self._pools)
        self._ec2.deployment, self._ec2.pools = deployment, self._pools

    def _claim(self) -> Deployment:
        deployment, stack = load_deployment(self._account), self._account.names.stack
        if deployment.serverless:
            raise CannotStart(
                f"The stack {stack} has its own controller, a Lambda. To drive its pools from here, "
                'run `runyard aws deploy` with aws.controller = "local".'
            )
        if not claim_stack(self._account, self._fleet_id, time.time()):
            raise CannotStart(
                f"The stack {stack} serves another fleet. Give this one its own aws.stack, "
                f"or stop the other and wait {CLAIM_LASTS_S // 60} minutes."
            )
        return deployment
