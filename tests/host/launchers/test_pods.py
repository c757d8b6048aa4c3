"""One test holds every scenario, so that the control plane starts once however tests are spread."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from runyard.config.load import load_settings
from runyard.config.settings import Images
from runyard.core.hosts import Phase, Pressure, Vitals
from runyard.core.reasons import Reason
from runyard.host.containers import survey
from tests.host.launchers import contract
from tests.host.launchers.cluster import NAMESPACE, RUNNERS, ControlPlane, shipped
from tests.host.launchers.kubelet import IMAGE, Kubelet
from tests.support.agents import Hosts
from tests.support.waiting import until


class NamespaceSite(contract.Site):
    """Its settings are those of the shipped ConfigMap, and its rights those of the shipped account."""

    def __init__(self, rig, plane, kubelet):
        for filename, text in shipped("agent.yaml")[0]["data"].items():
            (plane.folder / filename).write_text(text)
        given = load_settings(plane.folder / "config.toml").host.kubernetes
        self.plane, self.kubelet = plane, kubelet
        self.pods = replace(given, images=Images(IMAGE), kubeconfig=plane.agents_kubeconfig)
        super().__init__(rig, None, kubernetes=self.pods)

    def remains(self):
        return self.plane.items(f"{RUNNERS}/pods") or self.plane.items(f"{RUNNERS}/secrets")

    @contextmanager
    def outage(self):
        with pytest.MonkeyPatch.context() as patch, self.plane.frozen():
            patch.setattr(survey, "ANSWER_WITHIN_S", 1)
            yield

    def problem_of(self, name, **changes):
        self.start_agent(kubernetes=replace(self.pods, **changes))
        self.rig.launch(name)
        problem = self.rig.reaches(name, Phase.EXITED).problem
        self.await_nothing_left()
        return problem


@pytest.fixture
def site(program, rig, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ControlPlane(program, tmp_path) as plane, Kubelet(plane.start(), rig.folder / "node") as kubelet:
        yield NamespaceSite(rig, plane, kubelet)
        rig.stop()


@pytest.mark.timeout(400)
def test_a_namespace_is_a_host(site):
    contract.check_contract(site)
    contract.lost_records_are_rebuilt_and_orphans_swept(site)
    contract.an_outage_is_unknown_and_ends_no_job(site, site.outage(), Reason.CLUSTER_UNREACHABLE)
    the_agents_own_pod_is_admitted(site)
    a_pull_that_outlasts_its_launch_costs_no_slot(site)
    a_pod_holds_no_credential_and_its_eviction_loses_the_runner(site)
    what_keeps_a_pod_from_running_is_a_reason(site)
    a_quota_refusal_sends_the_job_to_the_next_tier(site)


def the_agents_own_pod_is_admitted(site):
    spec = shipped("agent.yaml")[1]["spec"]["template"]["spec"]
    spec["volumes"].append({"name": "state", "emptyDir": {}})
    pod = {"metadata": {"name": "agent"}, "spec": spec}
    assert site.plane.call("POST", "/api/v1/namespaces/runyard/pods?dryRun=All", pod)["kind"] == "Pod"


def a_pull_that_outlasts_its_launch_costs_no_slot(site):
    rig, site.kubelet.is_pulling = site.rig, True
    rig.launch("late")
    pods = f"{RUNNERS}/pods"
    until(lambda: [pod for pod in site.plane.items(pods) if "containerStatuses" in pod["status"]], "a pull")
    site.ask_to_stop("late")
    assert rig.reaches("late", Phase.EXITED).problem is None
    assert site.plane.items(pods)
    assert rig.reports[-1].not_ready is None
    site.kubelet.is_pulling = False
    site.await_nothing_left()


def a_pod_holds_no_credential_and_its_eviction_loses_the_runner(site):
    rig, plane = site.rig, site.plane
    rig.hold_job("evicted")
    assert rig.reports[-1].vitals == Vitals(Pressure.NORMAL)
    (pod,), (secret,) = plane.items(f"{RUNNERS}/pods"), plane.items(f"{RUNNERS}/secrets")
    assert rig.orders["evicted"].jit_config[:60] not in str(pod)
    assert [volume["name"] for volume in pod["spec"]["volumes"]] == ["runyard"]
    assert pod["spec"]["restartPolicy"] == "Never"
    assert pod["spec"]["containers"][0]["resources"]["limits"] == {"memory": "4Gi"}
    assert pod["metadata"]["annotations"]["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert secret["metadata"]["ownerReferences"][0]["uid"] == pod["metadata"]["uid"]

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "evicted"}}
    evict = "POST", f"{RUNNERS}/pods/evicted/eviction", eviction
    budgets = f"/apis/policy/v1/namespaces/{NAMESPACE}/poddisruptionbudgets"
    until(lambda: plane.items(budgets)[0]["status"]["expectedPods"], "the budget to count the pod")
    assert plane.call(*evict, may_fail=True)["code"] == 429
    plane.call("DELETE", budgets)
    plane.call(*evict)
    ended = rig.reaches("evicted", Phase.EXITED)
    assert (ended.job_name, ended.result, ended.problem.reason) == ("test", "", Reason.POD_EVICTED)
    site.await_nothing_left()


def what_keeps_a_pod_from_running_is_a_reason(site):
    assert site.problem_of("arm", arch="arm64", unschedulable_s=0).reason is Reason.POD_UNSCHEDULABLE
    assert site.problem_of("unpulled", images=Images("other:1")).reason is Reason.IMAGE_UNAVAILABLE
    until(lambda: site.rig.reports[-1].not_ready, "the host to rest")
    (misspelt := site.plane.folder / "misspelt.yaml").write_text("spec: {nodeSelecter: {disk: ssd}}")
    problem = site.problem_of("misspelt", template=misspelt)
    assert (problem.reason, "nodeSelecter" in problem.detail) == (Reason.CLUSTER_REFUSED, True)
    site.rig.stop()


def a_quota_refusal_sends_the_job_to_the_next_tier(site):
    rig, plane, github = site.rig, site.plane, site.github
    metadata = {"name": "one", "namespace": NAMESPACE}
    plane.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": {"pods": 1}}}
    )
    until(lambda: plane.items(f"{RUNNERS}/resourcequotas")[0]["status"], "the quota to count")
    pods = {"namespace": NAMESPACE, "image": IMAGE, "kubeconfig": plane.agents_kubeconfig}
    with Hosts(rig.folder / "fleet", github, tiers={"order": ["yard", "spare"]}) as hosts:
        hosts.yard.configure(host={"in_process": True, "runner_dir": None, "kubernetes": pods})
        hosts.start().join("spare")
        hosts.await_link("yard", "local")
        first = rig.queue_held_job("first")
        rig.has_begun("first")
        second = github.finished(github.queue_job("acme/app"))
        assert (second.conclusion, "-spare-" in second.runner_name) == ("success", True)
        assert Reason.QUOTA_EXCEEDED in hosts.yard.log
        rig.let_go("first")
        assert "-yard-" in github.finished(first).runner_name
        site.await_nothing_left()
