"""Several real controllers on one PostgreSQL store, and their agents."""

import hmac
import json
import time
from contextlib import suppress

import httpx2

from tests.support.agents import Hosts, free_port
from tests.support.postgres import sql
from tests.support.waiting import until
from tests.support.yard import Yard


class Controllers(Hosts):
    """`yard` is the one that invites hosts and is asked about them."""

    def __init__(self, folder, sandbox, url, /, **config):
        self._config = config | {"store": {"url": url}}
        super().__init__(folder, sandbox, **self._config)
        self.store_url, self.all = url, [self.yard]

    def add(self, **config):
        """It is not started."""
        agents = {"listen": f"127.0.0.1:{free_port()}"}
        folder = self._folder / f"controller{len(self.all)}"
        yard = Yard(folder, self._sandbox, webhooks=True, agents=agents, host={"in_process": False})
        self.all.append(self.enter_context(yard))
        yard.webhook_secret = self.yard.webhook_secret
        (yard.folder / "webhook-secret").write_text(yard.webhook_secret)
        yard.configure(**self._config)
        yard.configure(**config)
        return yard

    def epoch(self):
        return sql(self.store_url, "SELECT epoch FROM fleet")[0][0]

    def takeover_s(self, unseat):
        """From `unseat()` until the store shows a new epoch."""
        before = self.epoch()
        unseat()
        began = time.monotonic()
        until(lambda: self.epoch() > before, "another controller to lead", 60)
        return time.monotonic() - began


def role(yard):
    """None while it is unhealthy."""
    with suppress(httpx2.HTTPError):
        return yard.request("GET", "/healthz").raise_for_status().json()["role"]
    return None


def job_event(job_id, labels, repo="acme/app"):
    job = {"id": job_id, "run_id": job_id, "status": "queued", "labels": labels, "name": "test"}
    job["created_at"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return json.dumps(
        {"workflow_job": job, "repository": {"id": 1, "full_name": repo, "private": True}}
    ).encode()


def signed_headers(secret, body):
    signature = hmac.digest(secret.encode(), body, "sha256").hex()
    return {
        "content-type": "application/json",
        "x-github-event": "workflow_job",
        "x-hub-signature-256": f"sha256={signature}",
    }
