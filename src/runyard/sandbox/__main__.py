"""`python -m runyard.sandbox`: serve until interrupted. The first line of output says how to reach it."""

import argparse
import asyncio
import json
import signal
import sys
import tempfile
from pathlib import Path

import uvloop

from runyard.sandbox import standin
from runyard.sandbox.face.access import USER
from runyard.sandbox.model import Refused
from runyard.sandbox.server import serve
from runyard.sandbox.standin_runner import VERSION


async def _run(port: int, seed: int, repos: list[str]) -> None:
    stop = asyncio.Event()
    for each in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(each, stop.set)
    async with serve(port, seed=seed) as sandbox:
        for repo in repos:
            sandbox.add_repo(repo, org=not repo.startswith(f"{USER}/"))
        with tempfile.TemporaryDirectory() as scratch:
            sandbox.offer_download(standin.pack(Path(scratch)), VERSION)
        details = {"url": sandbox.url, "token": sandbox.token, "control_token": sandbox.control_token}
        print(json.dumps(details), flush=True)
        await stop.wait()


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m runyard.sandbox", description="A stand-in GitHub on loopback."
    )
    parser.add_argument("--port", type=int, default=0, help="default: a free one")
    parser.add_argument("--seed", type=int, default=0, help="for dispatch and quirks")
    parser.add_argument(
        "--repo",
        action="extend",
        nargs="+",
        default=[],
        metavar="OWNER/NAME",
        help=f"private repositories; every owner but {USER} is an organisation",
    )
    options = parser.parse_args()
    try:
        uvloop.run(_run(options.port, options.seed, options.repo))
    except (OSError, OverflowError) as error:
        sys.exit(f"Cannot listen on port {options.port} ({error}). Choose another with --port.")
    except Refused as error:
        sys.exit(error.message)


if __name__ == "__main__":
    main()
