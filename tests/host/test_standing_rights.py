"""An agent that is root has only the runner's user's rights in and around a runner's folder."""

import os
import pwd
from concurrent.futures import ThreadPoolExecutor

import pytest

from runyard.core.standing import Drain, Errand
from runyard.core.tending import Marker
from runyard.host.account import job_account
from runyard.host.errors import HostError
from runyard.host.hook.site import HookSite
from runyard.host.layout import Layout
from runyard.host.standing.files import read_marker, swap_marker
from runyard.host.standing.plots import Plots
from runyard.host.standing.rights import rights_of
from tests.host.standing_rig import adopt

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act for another user")
NOBODY = pwd.getpwnam("nobody").pw_uid


@pytest.fixture
def user():
    return job_account("nobody")


@pytest.fixture
def roots(open_folder):
    """A runner's folder that only root may change."""
    folder = open_folder / "roots/r"
    (folder / "bin").mkdir(parents=True)
    for name in ("bin/Runner.Listener", ".env"):
        (folder / name).touch()
    return folder


@pytest.fixture
def swapped(open_folder, roots):
    """The path of the job user's runner, now that its parent has become a link."""
    (open_folder / "runners").symlink_to(roots.parent)
    return open_folder / "runners/r"


def files_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_the_rights_are_one_threads_and_end_with_the_block(open_folder):
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()
        with rights_of(NOBODY):
            (open_folder / "within").touch()
            other.submit((open_folder / "beside").touch).result()
    (open_folder / "after").touch()
    assert [(open_folder / name).stat().st_uid for name in ("within", "beside", "after")] == [NOBODY, 0, 0]


def test_no_marker_is_written_or_lifted_through_a_link(roots, swapped):
    with pytest.raises(PermissionError):
        swap_marker(swapped, NOBODY, None, Marker(Drain.DRAINING, 1))
    (roots / ".drain").touch()
    with pytest.raises(PermissionError):
        swap_marker(swapped, NOBODY, read_marker(swapped), None)


def test_no_folder_is_made_or_cleared_through_a_link(open_folder, user, roots, swapped):
    plots, before = Plots(open_folder / "s", Layout(open_folder / "s", user), user), files_in(roots.parent)
    assert not plots.can_build_in(swapped.parent)
    with pytest.raises(PermissionError):
        plots.make(swapped.with_name("new"))
    assert plots.clear(swapped, NOBODY)
    assert files_in(roots.parent) == before


@pytest.mark.parametrize("beside", [True, False])
def test_a_new_folder_is_the_users_and_goes_with_its_read_only_parts(open_folder, user, beside):
    plots = Plots(open_folder / "s", Layout(open_folder / "s", user), user)
    assert plots.can_build_in(open_folder)
    folder = (open_folder if beside else plots.own) / "new"
    plots.make(folder)
    with rights_of(NOBODY):
        (folder / "cache/module").mkdir(parents=True)
        (folder / "cache").chmod(0o555)
    assert (plots.clear(folder, NOBODY), folder.exists()) == ("", False)


def test_no_hook_is_installed_through_a_link(open_folder, user, roots, swapped):
    before = files_in(roots)
    with pytest.raises(HostError):
        HookSite(open_folder / "s", user).install(swapped)
    assert files_in(roots) == before


def test_a_removal_deletes_no_registration_that_the_runners_user_could_not(yard, user):
    home = yard.install("r")
    user.give(home)
    adopt(yard.state_dir, home)
    os.chown(home, 0, 0)
    yard.start(yard.program)
    yard.shows("r")
    assert yard.ask(Errand.REMOVE, "r").error
    assert (home / ".runner").exists()
