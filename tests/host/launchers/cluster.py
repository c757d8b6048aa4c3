"""A real Kubernetes control plane on loopback, with the shipped manifests applied."""

import ssl
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2
import psutil
import yaml
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.agents import free_port
from tests.support.waiting import until

MANIFESTS = Path(__file__).parents[3] / "deploy/kubernetes"
NAMESPACE = "runyard-runners"
RUNNERS = f"/api/v1/namespaces/{NAMESPACE}"
_CONTROLLERS = ("garbage-collector", "resourcequota", "serviceaccount", "disruption")


def shipped(filename):
    return list(yaml.safe_load_all((MANIFESTS / filename).read_text()))


class ControlPlane(ExitStack):
    def __init__(self, program, folder):
        super().__init__()
        self._program, self.folder = program, folder
        self.url = f"https://127.0.0.1:{free_port()}"
        self.certificate, self.key = folder / "apiserver.crt", folder / "apiserver.key"

    def start(self):
        store = f"http://127.0.0.1:{free_port()}"
        self._run(
            "etcd",
            data_dir=self.folder / "etcd",
            listen_client_urls=store,
            advertise_client_urls=store,
            listen_peer_urls="http://127.0.0.1:0",
        )
        self._serve_api(store)
        context = ssl.create_default_context(cafile=self.certificate)
        headers = {"authorization": "Bearer admin"}
        self._http = httpx2.Client(
            base_url=self.url, verify=context, headers=headers, trust_env=False, timeout=30
        )
        self.enter_context(self._http)
        until(self._is_ready, "the API server to be ready", 90)
        common = {"kubeconfig": self.kubeconfig("admin", "admin"), "leader_elect": "false", "secure_port": 0}
        controllers = ",".join(f"{each}-controller" for each in _CONTROLLERS)
        self._run("kube-controller-manager", controllers=controllers, **common)
        self._run("kube-scheduler", **common)
        for document in (*shipped("access.yaml"), *shipped("agent.yaml"), *shipped("budget.yaml")):
            self.apply(document)
        until(lambda: self.items(f"{RUNNERS}/serviceaccounts"), "the default account", 90)
        token = self.call("POST", "/api/v1/namespaces/runyard/serviceaccounts/agent/token", {})
        self.agents_kubeconfig = self.kubeconfig("agent", token["status"]["token"])
        return self

    def _serve_api(self, store):
        signer, tokens = self.folder / "signer.pem", self.folder / "tokens.csv"
        form = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
        key = ec.generate_private_key(ec.SECP256R1())
        signer.write_bytes(key.private_bytes(*form, serialization.NoEncryption()))
        tokens.write_text("admin,admin,1,system:masters\n")
        self._api = self._run(
            "kube-apiserver",
            etcd_servers=store,
            cert_dir=self.folder,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.url.rpartition(":")[2],
            endpoint_reconciler_type="none",
            authorization_mode="RBAC",
            token_auth_file=tokens,
            service_account_issuer="test",
            service_account_key_file=signer,
            service_account_signing_key_file=signer,
            service_cluster_ip_range="10.0.0.0/24",
            kubelet_preferred_address_types="InternalIP",
            disable_admission_plugins="TaintNodesByCondition",
            enable_admission_plugins="OwnerReferencesPermissionEnforcement",
        )
        until(self.key.exists, "the API server's certificate", 90)

    def _run(self, name, **options):
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                [self._program(name), *flags], stdout=log, stderr=log, env={"GOGC": "400"}
            )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def _is_ready(self):
        assert self._api.poll() is None, (self.folder / "kube-apiserver.log").read_text()
        with suppress(httpx2.TransportError):
            return self._http.get("/readyz").is_success

    def kubeconfig(self, name, token):
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        }
        (file := self.folder / f"{name}.yaml").write_text(yaml.safe_dump(config))
        return file

    def call(self, method, path, body=None, may_fail=False):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        answer = self._http.request(method, path, json=body, headers={"content-type": kind})
        assert may_fail or (answer.is_success and "warning" not in answer.headers), (
            answer.text,
            answer.headers,
        )
        return answer.json()

    def items(self, path):
        return self.call("GET", path)["items"]

    def apply(self, document):
        version, namespace = document["apiVersion"], document["metadata"].get("namespace")
        path = f"/{'apis' if '/' in version else 'api'}/{version}" + (
            f"/namespaces/{namespace}" if namespace else ""
        )
        return self.call("POST", f"{path}/{document['kind'].lower()}s?fieldValidation=Strict", document)

    @contextmanager
    def frozen(self):
        api = psutil.Process(self._api.pid)
        api.suspend()
        try:
            yield
        finally:
            api.resume()
