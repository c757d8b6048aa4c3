import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

TOOLS = Path(__file__).parent.parent / ".tools"

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# No test may reach a real account, whatever the developer's shell holds.
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy")
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
os.environ.update(AWS_ENDPOINT_URL="http://127.0.0.1:9", AWS_DEFAULT_REGION="us-east-1")
for name in (
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "AWS_PROFILE",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
):
    os.environ.pop(name, None)


SLOWEST_FIRST = ("system/", "host/", "web/", "app/", "aws/", "sandbox/", "replay/", "")


def pytest_collection_modifyitems(items):
    """So that no long file is left running alone at the end."""
    items.sort(
        key=lambda item: [item.nodeid.startswith(f"tests/{each}") for each in SLOWEST_FIRST].index(True)
    )


@pytest.fixture(scope="session")
def require():
    """`require(found, what)` skips for a missing program, and fails for it in CI."""

    def check(found, what):
        if not found:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}; see .ci/install-tools")

    return check


@pytest.fixture(scope="session")
def real_runner_dir(require):
    folder = TOOLS / "runner/lib/actions-runner"
    require((folder / "bin/Runner.Listener").exists(), "GitHub's runner")
    return folder


@pytest.fixture(scope="session")
def octokit_dir(require):
    folder = TOOLS / "openapi/node_modules/@octokit"
    require(folder.exists(), "GitHub's OpenAPI descriptions")
    return folder


@pytest.fixture(scope="session")
def program(require):
    """`program(name)` is the path of actionlint, promtool, chromium or the like."""

    def find(name):
        folders = [*TOOLS.glob("*/bin"), *Path("/usr/lib/postgresql").glob("*/bin"), os.environ["PATH"]]
        found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
        require(found, name)
        return found

    return find


@pytest.fixture(scope="session")
def playwright_test_dir(require):
    folder = TOOLS / "playwright/node_modules"
    require((folder / "@playwright/test").exists(), "@playwright/test")
    return folder


@pytest.fixture
def aws(monkeypatch):
    from tests.support.aws import running_aws

    with running_aws(monkeypatch) as running:
        yield running


@pytest.fixture
def anyio_backend():
    return "asyncio"
