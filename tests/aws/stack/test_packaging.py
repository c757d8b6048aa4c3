import io
import os
import platform
import subprocess
import sys
import tarfile
import zipfile
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from runyard.app.deploy import archive
from runyard.app.deploy.archive import lambda_zip
from runyard.app.deploy.libraries import Platform, libraries
from runyard.aws.account import AwsError
from tests.aws.stack.rig import delivery
from tests.support.waiting import until

HERE = Platform("{}.{}".format(*sys.version_info), platform.machine())
ELSEWHERE = Platform("3.13", "aarch64" if HERE.machine == "x86_64" else "x86_64")


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_a_compiled_library_is_fetched_for_the_other_platform_at_the_installed_version(
    installer, monkeypatch, tmp_path, program
):
    for version in (metadata.version("psutil"), "99.0"):
        tag, info = f"cp313-cp313-manylinux2014_{ELSEWHERE.machine}", f"psutil-{version}.dist-info"
        with zipfile.ZipFile(tmp_path / f"psutil-{version}-{tag}.whl", "w") as wheel:
            wheel.writestr("psutil/_there.so", version)
            wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: psutil\nVersion: {version}\n")
            wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n")
            wheel.writestr(f"{info}/RECORD", f"psutil/_there.so,,\n{info}/METADATA,,\n{info}/WHEEL,,\n")
    (tmp_path / "uv.toml").write_text(f'[pip]\nno-index = true\nfind-links = ["{tmp_path}"]\n')
    monkeypatch.setenv("UV_CONFIG_FILE", str(tmp_path / "uv.toml"))
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    if installer == "uv":
        monkeypatch.setenv("PATH", os.path.dirname(program("uv")), prepend=os.pathsep)
        monkeypatch.setitem(sys.modules, "pip", None)

    copied, fetched = libraries([Requirement("psutil"), Requirement("idna")], ELSEWHERE)
    assert (copied.tag, fetched.tag) == ("py3-none-any", tag)
    assert fetched.files["psutil/_there.so"].decode() == metadata.version("psutil")
    assert {name.rpartition("/")[2] for name in fetched.files} == {"_there.so", "METADATA", "WHEEL"}
    if installer == "uv":  # which fails sooner
        with pytest.raises(AwsError, match="pydantic-core=="):
            libraries([Requirement("pydantic-core")], ELSEWHERE)


@pytest.mark.skipif(sys.platform != "linux", reason="it installs what an instance would")
def test_the_bundle_installs_with_no_index_and_its_agent_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(archive, "INSTANCE_PYTHON", HERE.python)
    monkeypatch.setattr(archive, "COMPRESSION_LEVEL", 0)
    bundle = archive.instance_bundle("x64" if HERE.machine == "x86_64" else "arm64")
    with tarfile.open(fileobj=io.BytesIO(bundle)) as packed:
        packed.extractall(tmp_path, filter="data")
    site, bare = tmp_path / "site", [sys.executable, "-I"]
    options = ["--quiet", "--no-index", "--no-compile", f"--find-links={tmp_path}/wheels", f"--target={site}"]
    subprocess.run(
        [sys.executable, "-m", "pip", "--isolated", "install", *options, "runyard[aws]"], check=True
    )
    program = f"""
import sys; sys.path.append({str(site)!r})
import {", ".join(archive.INSTANCE_MODULES)}
from runyard.aws.account import Account
from runyard.aws.post import Post
account = Account("runyard", "us-east-1")
Post(account), account.client("sts")
"""
    subprocess.run([*bare, "-S", "-B", "-c", program], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="it runs what a Lambda would")
def test_the_zip_handles_webhooks_and_controls_in_a_bare_python(rig, aws, tmp_path):
    app = rig.github.add_app(["acme"])  # an App, since only that needs cryptography
    (tmp_path / "app.pem").write_text(app.private_key)
    rig.write(github=f'repos = ["acme/app"]\napp = {{ id = {app.id}, private_key_file = "app.pem" }}')
    assert rig.run("deploy", "--yes", "--controller", "lambda").code == 0
    rig.github.queue_job("acme/app")
    aws.functions["runyard-controller"] = lambda event: None
    package = lambda_zip(sends_alerts=False, platform=HERE)
    with zipfile.ZipFile(io.BytesIO(package)) as packed:
        packed.extractall(tmp_path / "task")
        assert {each.date_time[0] for each in packed.infolist()} == {1980}
        assert not any(name.startswith(("fastapi/", "apprise/", "moto/")) for name in packed.namelist())
        assert not any(name.endswith("direct_url.json") for name in packed.namelist())
    # Only the bytecode can now serve, and it must, whatever dates Lambda gives the files.
    (tmp_path / "task/runyard/app/serverless/doorbell.py").write_text("raise SystemExit(1)")
    resources = rig.run("template").json["Resources"]
    webhook, controller = (resources[f"{each}Function"]["Properties"] for each in ("Webhook", "Controller"))
    events = [delivery("wrong"), delivery(rig.secrets()["webhook"])]
    program = f"""
import pkgutil, sys, types; sys.path.insert(0, {str(tmp_path / "task")!r})
webhook = pkgutil.resolve_name({webhook["Handler"]!r})
assert [webhook(event, None)["statusCode"] for event in {events!r}] == [401, 202]
context = types.SimpleNamespace(get_remaining_time_in_millis=lambda: 150_000)
pkgutil.resolve_name({controller["Handler"]!r})({{"source": "schedule"}}, context)
"""
    environment = os.environ | controller["Environment"]["Variables"]
    with subprocess.Popen([sys.executable, "-I", "-S", "-B", "-c", program], env=environment) as function:
        try:
            until(lambda: aws.living() or function.poll() is not None, "the job to start an instance", 120)
            assert function.poll() is None
        finally:
            function.kill()
