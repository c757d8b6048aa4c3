"""Who gets in, and what each may do."""

import hashlib
import re
from pathlib import Path

import pytest

import runyard.web
from runyard.store.keys import KeyKind, Keys

pytestmark = pytest.mark.anyio

DRAIN = {"url": "/api/hosts/drain", "json": {"name": "build-001"}}


async def new_link(owner):
    return (await owner.post("/api/logins/link")).json()["path"]


async def log_in(browser, link):
    """Returns the headers with which its pages would write."""
    page = (await browser.get(link)).raise_for_status()
    return {"x-runyard-proof": re.search(r'data-proof="([^"]*)"', page.text)[1]}


async def test_a_link_works_once_and_in_time_and_its_cookie_alone_can_only_read(open_site):
    fleet, owner = await open_site()
    browser, link = fleet.client(), await new_link(owner)
    assert (await browser.get("/")).status_code == 401

    proof = await log_in(browser, link)

    (cookie,) = browser.cookies.jar
    assert cookie.has_nonstandard_attr("HttpOnly")
    assert cookie.get_nonstandard_attr("SameSite")
    assert (await fleet.client().get(link)).status_code == 401
    assert (await browser.get("/")).status_code == 200
    assert (await browser.post(**DRAIN)).status_code == 403
    assert (await browser.post(**DRAIN, headers={"x-runyard-proof": cookie.value})).status_code == 403
    assert (await browser.post(**DRAIN, headers=proof)).status_code == 200
    assert (await browser.post("/api/logins/link", headers=proof)).status_code == 403
    assert (await fleet.client(cookie.value).get("/api/state")).status_code == 401

    copy = {"cookie": f"{cookie.name}={cookie.value}"}
    await browser.post("/logout")
    assert (await fleet.client().get("/api/state", headers=copy)).status_code == 401

    await log_in(browser, await new_link(owner))
    unused = await new_link(owner)
    await owner.post("/api/logins/end")
    assert [(await browser.get(path)).status_code for path in ("/", unused)] == [401, 401]

    keys = Keys(fleet.database)
    keys.add("secret", KeyKind.LINK, now=1000, lasts_s=300)
    assert not keys.spend("secret", KeyKind.LINK, now=1300)
    assert keys.spend("secret", KeyKind.LINK, now=1299)


async def test_every_route_needs_a_key_and_a_read_only_token_changes_nothing(open_site):
    fleet, owner = await open_site()
    token = (await owner.post("/api/tokens/create", json={"name": "wall"})).json()["token"]
    reader, nobody, browser = fleet.client(token), fleet.client(), fleet.client()
    await browser.post("/login", data={"token": f" {token}\n"})
    described = (await reader.get("/api/openapi.json")).json()["paths"]
    del described["/healthz"]

    assert {"/metrics", "/api/settings", "/api/analytics/bill"} <= described.keys()
    for path, methods in described.items():
        for method, operation in methods.items():
            allowed = 200 if method == "get" and path != "/api/tokens" else 403
            assert operation["security"], path
            assert (await nobody.request(method, path)).status_code == 401, path
            assert (await browser.request(method, path)).status_code == allowed, path
            assert (answer := await reader.request(method, path)).status_code == allowed, path
            if allowed == 200:
                assert (
                    answer.headers["content-type"].split(";")[0] in operation["responses"]["200"]["content"]
                )
    stored = b"".join(file.read_bytes() for file in fleet.settings.state_dir.glob("runyard.db*"))
    assert token.encode() not in stored
    assert [each["name"] for each in (await owner.get("/api/tokens")).json()] == ["wall"]
    assert (await owner.post("/api/tokens/create", json={"name": "wall"})).status_code == 409

    await owner.post("/api/tokens/revoke", json={"name": "wall"})

    assert [(await each.get("/api/glance")).status_code for each in (reader, browser)] == [401, 401]


@pytest.mark.parametrize(
    ("listen", "by_name"), [("127.0.0.1:7878", 400), ("ci.home.arpa:7878", 200)], ids=["loopback", "name"]
)
async def test_only_our_own_host_names_are_answered_and_no_other_site_or_port_may_write(
    open_site, listen, by_name
):
    _, owner = await open_site(config=f'listen = "{listen}"')
    expected = {"localhost:1": 200, "192.168.1.9:7878": 200, "[::1]:7878": 200, "CI.home.arpa:7878": by_name}
    expected |= dict.fromkeys(("other.example", "127.0.0.1.other.example", "[", ""), 400)

    for name, status in expected.items():
        assert (await owner.get("/api/glance", headers={"host": name})).status_code == status, name
    assert (await owner.get("/healthz", headers={"host": "tunnel.example"})).status_code == 200

    foreign = [{"origin": each} for each in ("http://127.0.0.1:9000", "null", "https://other.example")]
    foreign += [{"sec-fetch-site": each} for each in ("same-site", "cross-site")]

    for headers in foreign:
        for url in ("/api/hosts/drain", "/login", "/logout"):
            assert (await owner.post(url, json=DRAIN["json"], headers=headers)).status_code == 403
    assert (await owner.post(**DRAIN, headers={"origin": "http://127.0.0.1:7878"})).status_code == 200


def test_the_vendored_files_are_those_on_record():
    folder = Path(runyard.web.__file__).parent / "static/vendor"
    recorded = dict(re.findall(r"^\| (\S+) \|.* (\w{64}) \|$", (folder / "README.md").read_text(), re.M))

    files = [file for file in folder.iterdir() if file.suffix in (".js", ".css")]
    assert {file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files} == recorded
