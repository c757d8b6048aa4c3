"""One instance's metadata service, on loopback. It speaks IMDSv2 alone."""

import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from tests.support.aws import keys_of


class MetadataService(HTTPServer):
    def __init__(self, instance_id):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.tokens = set()
        self.broken = False
        keys = keys_of(instance_id)
        credentials = {
            "Code": "Success",
            "AccessKeyId": keys["AWS_ACCESS_KEY_ID"],
            "SecretAccessKey": keys["AWS_SECRET_ACCESS_KEY"],
            "Token": "dummy",
            "Expiration": "2999-01-01T00:00:00Z",
        }
        self.items = {
            "instance-id": instance_id,
            "iam/security-credentials/": "instance",
            "iam/security-credentials/instance": json.dumps(credentials),
        }
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def give_notice(self):
        self.items["spot/instance-action"] = '{"action":"terminate","time":"2027-01-02T08:22:00Z"}'

    def server_close(self):
        self.shutdown()
        super().server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        life_s = int(self.headers.get("X-aws-ec2-metadata-token-ttl-seconds", 0))
        if self.path != "/latest/api/token" or not 1 <= life_s <= 21_600:
            return self._answer(400)
        self.server.tokens.add(token := secrets.token_hex())
        return self._answer(200, token)

    def do_GET(self):
        if self.server.broken:
            return self._answer(500)
        if self.headers.get("X-aws-ec2-metadata-token") not in self.server.tokens:
            return self._answer(401)
        text = self.server.items.get(self.path.removeprefix("/latest/meta-data/"))
        return self._answer(404) if text is None else self._answer(200, text)

    def _answer(self, status, text=""):
        self.send_response(status)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass
