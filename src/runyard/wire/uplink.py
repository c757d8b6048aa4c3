"""The agent's end: keeps a connection to the controller, for as long as the controller will have it."""

import asyncio
import random
import secrets
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

import structlog

from runyard.core.hosts import Desired, HostReport
from runyard.wire.channel import LINK_FAILURES, SILENCE_S, Channel
from runyard.wire.invitation import Endpoint, Invitation, pin_of, spell
from runyard.wire.messages import (
    PROTOCOL,
    Ground,
    Hello,
    Message,
    NotLeading,
    Refusal,
    Refused,
    Standby,
    Unreadable,
    Welcome,
    refusal,
)

log = structlog.get_logger()

FIRST_RETRY_S = 0.25
LAST_RETRY_S = 10.0
NEXT_ADDRESS_AFTER_S = 0.25
ASK_STANDBY_AFTER_S = (0.5, 1.5)  # spread, since a whole fleet asks at once
LAST_RETRY_OF_SEVERAL_S = 2.0  # with several controllers, another is about to lead
_EPOCHS_PER_CONNECTION = 2**48


@dataclass(frozen=True, slots=True)
class Memory:
    """What an agent has learned of its controllers, and must still know after a restart."""

    epoch: int = 0  # of the last orders that it took
    addresses: tuple[Endpoint, ...] = ()


class Uplink:
    """Versions count only within one connection, since the next may reach a restored store or a new fleet.

    So the agent is given each epoch raised above all of earlier connections, and a report of what it did on
    an earlier one goes up as having seen no order. Its hello names the epoch that it last obeyed, which
    keeps it from a controller that has been succeeded.
    """

    def __init__(
        self,
        invitation: Invitation,
        credential: str,
        silence_s: float = SILENCE_S,
        memory: Memory | None = None,
        remember: Callable[[Memory], None] = lambda _: None,
    ) -> None:
        self._invitation = invitation
        self._memory = memory or Memory()
        self._remember = remember
        secret, process = invitation.secret.hex(), secrets.token_hex(8)
        self._hello = Hello(PROTOCOL, invitation.host, secret, credential, process)
        self._silence_s = silence_s
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._context.minimum_version = ssl.TLSVersion.TLSv1_3
        self._context.check_hostname = False
        self._context.verify_mode = ssl.CERT_NONE  # the pin is checked in its place
        self._channel: Channel | None = None
        self._newest: HostReport | None = None
        self._base_epoch = 0

    def report(self, report: HostReport) -> None:
        self._newest = report
        if self._channel:
            epoch, serial = report.version
            version = (epoch - self._base_epoch, serial) if epoch >= self._base_epoch else (0, 0)
            self._channel.post(replace(report, version=version))

    async def run(self, want: Callable[[Desired], None], hear: Callable[[bool], None]) -> NoReturn:
        """Until cancelled, or it raises `Refused`."""
        wait_s, said = FIRST_RETRY_S, ""
        while True:
            began = time.monotonic()
            try:
                channel = await self.connect()
                said = ""
                await self._converse(channel, want, hear)
            except LINK_FAILURES as error:
                if said != (said := str(error)):
                    log.warning("no controller", says="Jobs go on, and the agent keeps trying", evidence=said)
                if not isinstance(error, Unreachable) and time.monotonic() > began + LAST_RETRY_S:
                    wait_s = FIRST_RETRY_S
            await asyncio.sleep(random.uniform(wait_s / 2, wait_s))
            wait_s = min(2 * wait_s, LAST_RETRY_OF_SEVERAL_S if self._memory.addresses else LAST_RETRY_S)

    async def connect(self) -> Channel:
        """One attempt at every address. Raises `Refused`, or one of `LINK_FAILURES`.

        While an address hangs, as a frozen leader's does, those who stand by are asked again.
        """
        addresses = dict.fromkeys((*self._invitation.addresses, *self._memory.addresses))
        dials = {
            asyncio.create_task(self._dial(address, place * NEXT_ADDRESS_AFTER_S)): address
            for place, address in enumerate(addresses)
        }
        failures: dict[Endpoint, object] = {}
        try:
            while len(failures) < len(addresses):
                done, _ = await asyncio.wait(dials, return_when=asyncio.FIRST_COMPLETED)
                address = dials.pop(dial := done.pop())
                try:  # one hello at a time, since two addresses may be one controller's
                    if isinstance(result := dial.result(), Channel):
                        return await self._greet(result)
                    failures[address] = result
                except LINK_FAILURES as error:
                    failures[address] = error
                    if isinstance(error, NotLeading):
                        again_in_s = random.uniform(*ASK_STANDBY_AFTER_S)
                        dials[asyncio.create_task(self._dial(address, again_in_s))] = address
        finally:
            for dial in dials:
                if not dial.cancel() and isinstance(spare := dial.result(), Channel):
                    spare.close()
        raise self._why_not(failures)

    def _why_not(self, failures: dict[Endpoint, object]) -> Exception:
        """A wrong certificate is final only if ours cannot be at some other address."""
        answered = any(isinstance(failure, Exception) for failure in failures.values())
        wrong = {address for address, failure in failures.items() if failure is Ground.WRONG_CERTIFICATE}
        if wrong and not answered and wrong >= {*self._memory.addresses}:
            return Refused(refusal(Ground.WRONG_CERTIFICATE, self._invitation.host))
        return Unreachable("; ".join(sorted(f"{spell(address)}: {why}" for address, why in failures.items())))

    async def _greet(self, channel: Channel) -> Channel:
        try:
            await channel.send(replace(self._hello, epoch=self._memory.epoch))
            answer = await channel.receive()
            if isinstance(answer, Refusal):
                raise Refused(answer)
            if isinstance(answer, Standby):
                raise NotLeading
            if not isinstance(answer, Welcome):
                raise Unreadable("the controller's answer is neither a welcome nor a refusal")
            self._welcomed(channel, answer)
        except BaseException:
            channel.close()
            raise
        return channel

    def _welcomed(self, channel: Channel, welcome: Welcome) -> None:
        channel.patience_s = welcome.patience_s or self._silence_s
        self._learn(replace(self._memory, addresses=welcome.addresses))

    def _learn(self, memory: Memory) -> None:
        if memory != self._memory:
            self._memory = memory
            self._remember(memory)

    async def _converse(
        self, channel: Channel, want: Callable[[Desired], None], hear: Callable[[bool], None]
    ) -> NoReturn:
        def take(message: Message) -> None:
            if isinstance(message, Refusal):
                raise Refused(message)
            if isinstance(message, Welcome):
                self._welcomed(channel, message)
            if isinstance(message, Desired):
                epoch, serial = message.version
                self._learn(replace(self._memory, epoch=epoch))
                want(replace(message, version=(self._base_epoch + epoch, serial)))

        self._base_epoch += _EPOCHS_PER_CONNECTION
        self._channel = channel
        try:
            hear(True)
            log.info("connected", host=self._invitation.host)
            if self._newest:
                self.report(self._newest)
            await channel.converse(take)
        finally:
            self._channel = None
            channel.close()
            hear(False)

    async def _dial(self, address: Endpoint, after_s: float) -> Channel | str:
        await asyncio.sleep(after_s)
        try:
            async with asyncio.timeout(self._silence_s / 2):
                reader, writer = await asyncio.open_connection(*address, ssl=self._context)
        except OSError as error:
            return error.strerror or "no answer"
        except UnicodeError:
            return "not a host name"
        if writer.is_closing():
            return "the connection was closed"
        channel = Channel(reader, writer, self._silence_s)
        if pin_of(writer.get_extra_info("ssl_object").getpeercert(binary_form=True)) != self._invitation.pin:
            channel.close()
            return Ground.WRONG_CERTIFICATE
        return channel


class Unreachable(ConnectionError):
    """No address led to a controller that leads."""
