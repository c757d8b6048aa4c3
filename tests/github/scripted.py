"""A loopback server for the answers that the sandbox will not give."""

import asyncio
import json
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

TOKEN = "ghp_notasecret"


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    connection: int


@dataclass
class Server:
    url: str = ""
    requests: list = field(default_factory=list)


def reply(status=200, body=b"", **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items()]
    head = f"HTTP/1.1 {status} X\r\ncontent-length: {len(content)}\r\n{''.join(lines)}\r\n"

    async def send(writer):
        writer.write(head.encode() + content)

    return send


async def hang_up(writer):
    writer.close()


async def say_nothing(writer):
    pass


async def drip(writer):
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 1000000\r\n\r\n")
    while True:
        writer.write(b" ")
        await writer.drain()
        await asyncio.sleep(0.01)


@asynccontextmanager
async def scripted_server(*replies, tls=None):
    """Gives the replies in order, and the last for ever."""
    server, connections = Server(), []

    async def converse(reader, writer):
        connections.append(asyncio.current_task())
        number = len(connections)
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
                headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
                body = await reader.readexactly(int(headers.get("content-length", 0)))
                server.requests.append(Request(*first.split()[:2], headers, body, number))
                await replies[min(len(server.requests), len(replies)) - 1](writer)
        writer.close()

    async with await asyncio.start_server(converse, "127.0.0.1", 0, ssl=tls) as listening:
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{listening.sockets[0].getsockname()[1]}"
        try:
            yield server
        finally:
            for connection in connections:
                connection.cancel()
            await asyncio.gather(*connections)
