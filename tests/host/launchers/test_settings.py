import codecs

import pytest

from runyard.config import machine
from runyard.config.changes import without_restart
from runyard.config.load import ConfigError, load_settings
from runyard.host.errors import HostError
from runyard.host.pods.manifest import object_name, read_template

CONTAINERS = '[host.containers]\nimage = "ci:1"\n'
PODS = '[host.kubernetes]\nimage = "ci:1"\nnamespace = "ci"\n'
NODE = 'images.node = { image = "node:22" }\n'
TEMPLATE = "# größe\nkind: Pod\nspec:\n  containers:\n    - name: runner\n      env: [{name: A, value: b}]\n"


@pytest.fixture
def load(tmp_path):
    def settings(text):
        (tmp_path / "config.toml").write_text(text)
        return load_settings(tmp_path / "config.toml")

    return settings


def test_an_images_labels_are_the_hosts_and_choose_it(load):
    host = load(CONTAINERS + NODE + 'images.py = { image = "python:3", labels = ["Py", "pip"] }').host
    assert {"node", "py", "pip", "self-hosted"} <= host.spec.labels
    choose = host.launcher.images.chosen_by
    assert [choose({"linux", label}) for label in ("node", "pip", "gpu")] == ["node:22", "python:3", "ci:1"]
    with pytest.raises(ValueError, match="both"):
        choose({"node", "py"})
    with pytest.raises(ValueError, match="no labels"):
        choose(frozenset())


def test_containers_on_a_mac_are_linux_and_bring_their_own_runner(load, monkeypatch):
    monkeypatch.setattr(machine, "os_label", lambda: "linux")
    assert load(CONTAINERS).host.spec.downloads_runner
    monkeypatch.setattr(machine, "os_label", lambda: "macos")
    host = load(CONTAINERS).host
    assert host.spec.labels & {"linux", "macos"} == {"linux"}
    assert (host.needs_program, host.spec.downloads_runner) == (False, False)


def test_a_namespace_takes_nothing_from_the_agents_machine(load):
    spec = load(PODS + 'arch = "arm64"').host.spec
    assert (spec.labels, spec.slots, spec.min_free_disk_gb) == ({"self-hosted", "linux", "arm64"}, 10, 0)


def test_a_new_images_label_is_not_offered_before_the_restart_that_brings_the_image(load):
    running = load(CONTAINERS)
    assert without_restart(running, load(CONTAINERS + NODE)) == (running, ["host.containers"])


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[host.containers]", "host.containers.image"),
        ('[host.containers]\nimage = "https://ci"', "host.containers.image"),
        (CONTAINERS + 'memory_gb = "4g"', "host.containers.memory_gb"),
        (CONTAINERS + PODS, "host.kubernetes"),
        (CONTAINERS + NODE + 'images.b = { image = "b", labels = ["node"] }', "host.containers.images"),
        (PODS + 'images.linux = { image = "b" }', "host.kubernetes.images"),
        (PODS.replace('"ci"', '"../ci"'), "host.kubernetes.namespace"),
    ],
)
def test_a_mistake_names_its_key(load, text, key):
    with pytest.raises(ConfigError, match=key):
        load(text)


def test_a_template_reads_the_same_however_it_was_saved(tmp_path):
    def read(content):
        (tmp_path / "pod.yaml").write_bytes(content)
        return read_template(tmp_path / "pod.yaml")

    clean = read(TEMPLATE.encode())
    assert clean["spec"]["containers"][0]["env"] == [{"name": "A", "value": "b"}]
    assert read(codecs.BOM_UTF8 + TEMPLATE.replace("\n", "\r\n").encode()) == clean
    assert read(f"---\n{TEMPLATE}---\n".encode("utf-16")) == clean
    mistakes = (
        "",
        "[]",
        "a: [",
        TEMPLATE.replace("runner", "main"),
        TEMPLATE.replace("Pod", "Job"),
        "#" * 2**19,
    )
    for text in mistakes:
        with pytest.raises(HostError, match=r"pod\.yaml"):
            read(text.encode())


def test_runners_whose_names_differ_never_share_a_pod():
    names = {object_name(name) for name in ("a-b", "a_b", "a.b", "x" * 64, "x" * 63)}
    assert len(names) == 5
    assert max(map(len, names)) <= 63
