"""The dashboard in Chromium: on a live demo, and on a controller that is restarted."""

import os
import re
import signal
import socket
import subprocess
import tomllib
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from runyard.sandbox.model import JobSpec
from tests.support.sandbox import running_sandbox
from tests.support.waiting import until
from tests.support.yard import RUNYARD, Yard, end_processes_under, processes_under

PATIENCE_MS = 90_000
HOSTILE = (
    """<img src=x onerror=alert(1)>"'><script>alert(2)</script> {{7*7}} <b hx-get="/x" hx-trigger="load">"""
)


@dataclass
class Demo:
    link: str
    config: Path


@pytest.fixture(scope="module")
def browser(program):
    expect.set_options(timeout=PATIENCE_MS)
    flags = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@contextmanager
def logged_in(browser, link):
    """Fails for a request to anywhere else, a script's error, or anything that the CSP had to stop."""
    base, faults = link.partition("/login")[0], []
    with browser.new_context(base_url=base) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith(f"{base}/") or faults.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda said: _is_fault(said) and faults.append(said.text))
        page.on(
            "dialog", lambda dialog: dialog.accept() if dialog.type == "confirm" else faults.append(dialog)
        )
        page.goto(link)
        expect(page.locator("#line")).to_have_text("Live")
        yield page
    assert faults == []


def _is_fault(said):
    """The tests themselves bring about a refused value, a logout and a lost connection."""
    return said.type in ("error", "warning") and not re.search("status of 40[01]|net::ERR_", said.text)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("demo")
    log = scratch.with_suffix(".log")
    with log.open("w") as out:
        process = subprocess.Popen(
            [*RUNYARD, "demo"], stdout=out, stderr=out, env=os.environ | {"TMPDIR": str(scratch)}
        )

    def welcome():
        assert process.poll() is None, log.read_text()
        return re.search(r"(http\S+)\n.*--config (\S+)", log.read_text())

    try:
        found = until(welcome, "the login link", 120)
        yield Demo(found[1], Path(found[2]))
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0, log.read_text()
        assert processes_under(scratch) == []
    finally:
        process.kill()
        process.wait()
        end_processes_under(scratch)


@pytest.fixture(scope="module")
def page(browser, demo):
    with logged_in(browser, demo.link) as opened:
        yield opened


def go_to(page, *names):
    for name in names:
        page.get_by_role("link", name=name, exact=True).first.click()


def test_the_overview_follows_the_fleet_and_a_job_tells_its_story(page):
    page.goto("/")
    expect(page.locator("#host-studio .working").first).to_be_visible()
    expect(page.locator("#not-your-code li").first).to_be_visible()

    page.keyboard.press("/")
    page.keyboard.type("e2e\n")
    page.locator("#live a.name").first.click()

    expect(page.get_by_role("heading", name="e2e")).to_be_visible()
    expect(page.locator("#story li").nth(1)).to_be_visible()


def test_a_drain_by_keyboard_keeps_the_focus_and_closed_details(page):
    go_to(page, "Hosts")
    page.locator("#runners-studio summary").click()
    page.get_by_role("button", name="Drain mini", exact=True).press("Enter")

    expect(page.locator("#host-mini .note")).to_be_visible()
    expect(page.get_by_role("button", name="Resume mini", exact=True)).to_be_focused()
    expect(page.locator("#runners-studio")).not_to_have_attribute("open", "")
    page.keyboard.press("Enter")
    expect(page.locator("#host-mini .note")).to_have_count(0)

    page.get_by_role("button", name=re.compile("^Wake.* burst")).click()
    page.get_by_role("button", name="Retire").first.click()
    page.get_by_role("button", name="Sleep burst").click()
    expect(page.locator(".toast.good")).to_contain_text("burst sleeps")


def test_a_setting_is_refused_or_saved_and_shows_in_the_reports(page, demo):
    go_to(page, "Capacity", "Settings")
    slots = page.locator("[name='host.slots']")
    slots.fill("-1")
    slots.press("Enter")
    expect(slots).to_have_attribute("aria-invalid", "true")
    slots.fill("4")
    slots.press("Enter")
    expect(page.locator(".toast.good")).to_be_visible()

    go_to(page, "Decisions")
    expect(page.locator(".chart canvas")).to_have_count(4)
    expect(page.locator("#observed tbody tr").first).to_be_visible()
    page.locator("#autoscale-off").click()
    expect(page.locator("#autoscale-off")).to_have_attribute("aria-pressed", "true")
    page.locator("#topic-settings").click()
    expect(page.locator("#decisions")).to_contain_text("host.slots: 3 -> 4")
    written = tomllib.loads(demo.config.read_text())
    assert (written["host"]["slots"], written["autoscale"]["mode"]) == (4, "off")

    go_to(page, "Analytics", "Host")
    expect(page.locator("#times")).to_contain_text("burst")
    expect(page.locator("main")).to_contain_text("host.slots: 3 -> 4")
    expect(page.locator("#flaky tbody tr").first).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export the bill").click()
    assert "studio" in download.value.path().read_text()


def test_a_replay_sets_the_proposal_beside_the_current_settings(page):
    go_to(page, "Capacity", "Replay")
    page.locator("#days").select_option("1")
    page.locator("[name='host.slots']").fill("12")
    page.get_by_role("button", name="Run replay").click()

    expect(page.get_by_role("progressbar")).to_be_visible()
    page.reload()
    expect(page.locator(".edited [name='host.slots']")).to_have_value("12")
    expect(page.locator("#days")).to_have_value("1")
    expect(page.locator("#figures tr", has_text="Wait, mean").locator(".good")).to_be_visible()


def test_the_lint_shows_its_findings(page):
    go_to(page, "Lint")

    expect(page.locator("#lint")).to_contain_text("no-timeout")


def test_the_upkeep_shows_doctors_checks_and_cleanups_dry_run(page):
    go_to(page, "Upkeep")

    expect(page.locator("#cleanup tbody tr").first).to_be_visible()
    page.locator("#passed summary").press("Enter")
    expect(page.locator("#passed .good").first).to_be_visible()
    expect(page.locator("#doctor td", has_text="Stack")).to_have_count(0)  # a demo never turns to AWS


@pytest.fixture
def yard(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        listen = f"127.0.0.1:{free.getsockname()[1]}"
    with (
        running_sandbox("acme/app") as sandbox,
        Yard(tmp_path, sandbox, webhooks=True, listen=listen) as made,
    ):
        yield made


def test_names_stay_text_a_selection_stays_and_the_page_outlives_a_restart(browser, yard):
    def queue(name):
        spec = JobSpec("job", ("self-hosted", HOSTILE[:40].replace(",", "")), ("true",), name=name)
        return yard.sandbox.queue_run("acme/app", [spec], HOSTILE).jobs[0]

    yard.sandbox.add_standing_runner("acme/app", HOSTILE[:60])
    yard.start()
    with logged_in(browser, yard.report("dashboard")["url"]) as page:
        job = queue(HOSTILE)
        row = page.locator(f"#job-{job.id} a.name")
        expect(row).to_have_text(HOSTILE)
        for path in (f"/jobs/{job.id}", "/jobs?q=onerror", "/hosts", "/"):
            page.goto(path)
            expect(page.locator("#live")).to_contain_text("<img src=x onerror=alert(1)>")
            expect(page.locator("main :is(img, script, b)")).to_have_count(0)

        row.select_text()
        later = queue("later")
        expect(page.locator("body")).to_have_attribute("data-line", "held")
        assert page.evaluate("getSelection().toString()") == HOSTILE
        page.evaluate("getSelection().empty()")
        expect(page.locator(f"#job-{later.id}")).to_be_visible()

        yard.stop()
        expect(page.locator("#stale")).to_be_visible()
        last = queue("after the restart")
        yard.start()
        expect(page.locator(f"#job-{last.id}")).to_be_visible()
        expect(page.locator("#stale")).to_be_hidden()
        assert "Traceback" not in yard.log

        page.get_by_role("button", name="Log out").click()
        assert page.goto("/").status == 401
