import pytest

from tests.support.sandbox import running_sandbox


@pytest.fixture
def rig(aws, monkeypatch, capsys, tmp_path):
    from tests.aws.stack.rig import Rig

    with running_sandbox("acme/app") as github:
        yield Rig(monkeypatch, capsys, tmp_path, github)
