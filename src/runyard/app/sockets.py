import ipaddress
import resource
import socket

import psutil

from runyard.app.errors import CannotStart
from runyard.config.settings import Address
from runyard.wire.invitation import Endpoint, spell

MOST_ADDRESSES = 6
OPEN_FILES = 10_240  # the most that every macOS allows

_LOOPBACK_FOR = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def allow_many_connections() -> None:
    """macOS starts a process with room for 256 open files and Linux for 1,024, and each host takes one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < OPEN_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(OPEN_FILES, hard), hard))


def listen_on(address: Address, key: str) -> socket.socket:
    """`key` is the setting that the address came from."""
    try:
        family, *_, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[0]
        return socket.create_server((str(where[0]), address.port), family=family, backlog=2048)
    except OSError as error:
        raise CannotStart(
            f"Cannot listen on {address.host}:{address.port}: {error.strerror}. "
            f"Stop what is using that address, or set {key} to another."
        ) from error


def from_here(host: str) -> str:
    """Where this machine reaches its own listener on `host`."""
    return _LOOPBACK_FOR.get(host, host)


def local_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{spell((from_here(host), port))}"


def advertised(listener: socket.socket, listen: Address, address: Address | None) -> tuple[Endpoint, ...]:
    """Where other machines may reach a listener. A machine's name outlasts an address from DHCP."""
    port = listener.getsockname()[1]
    if address:
        return ((address.host, address.port or port),)
    if listen.host not in _LOOPBACK_FOR:
        return ((listen.host, port),)
    own = [
        each.address
        for addresses in psutil.net_if_addrs().values()
        for each in addresses
        if each.family == listener.family
        and not ((ip := ipaddress.ip_address(each.address)).is_loopback or ip.is_link_local)
    ]
    return tuple((host, port) for host in (*own[:MOST_ADDRESSES], socket.gethostname()))
