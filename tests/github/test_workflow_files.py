import pytest

from runyard.core.reasons import Reason
from runyard.github.errors import GitHubError
from runyard.github.workflow_files import FOLDER, MOST_FILE_KB, MOST_FILES, read_workflows
from tests.github.calls import REPO

pytestmark = pytest.mark.anyio


async def test_workflows_come_byte_for_byte_and_a_repeat_costs_only_what_changed(github, sandbox):
    assert await read_workflows(github, REPO) == {}
    files = {f"{FOLDER}/{number} é#.yml": f"\ufeffname: {number}\r\n" * 30 for number in range(10)}
    files[f"{FOLDER}/empty.yaml"] = ""
    sandbox.put_files(REPO, files | {f"{FOLDER}/README.md": "x", f"{FOLDER}/old.yml/ci.yml": "x"})
    expected = {path: text.encode() for path, text in files.items()}
    assert await read_workflows(github, REPO) == expected

    seen = len(sandbox.calls())
    assert await read_workflows(github, REPO) == expected
    sandbox.put_files(REPO, {f"{FOLDER}/empty.yaml": None, f"{FOLDER}/new.yml": "on: push"})
    assert (await read_workflows(github, REPO)).keys() ^ files == {
        f"{FOLDER}/empty.yaml",
        f"{FOLDER}/new.yml",
    }
    assert [call.status for call in sandbox.calls()[seen:]] == [304, 200, 200]


async def test_a_missing_permission_or_repository_does_not_pass_for_no_workflows(github, connect, sandbox):
    with pytest.raises(GitHubError, match="Contents: read"):
        await read_workflows(await connect(sandbox.add_token({"actions": "read"})), REPO)
    with pytest.raises(GitHubError) as refused:
        await read_workflows(github, "acme/none")
    assert refused.value.problem.reason is Reason.NOT_FOUND


@pytest.mark.parametrize(("count", "size"), [(1, MOST_FILE_KB * 1024 + 1), (MOST_FILES + 1, 1)])
async def test_too_much_is_refused_before_any_of_it_is_read(github, sandbox, count, size):
    sandbox.put_files(REPO, {f"{FOLDER}/{number}.yml": "#" * size for number in range(count)})
    with pytest.raises(GitHubError, match="over the limit"):
        await read_workflows(github, REPO)
    assert len(sandbox.calls()) == 1
