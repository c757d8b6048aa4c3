"""A wrong request is refused in one way, which names what is wrong and is described."""

import json

import pytest

from runyard.web.refusals import MAX_BODY_BYTES

pytestmark = pytest.mark.anyio

JSON = {"content-type": "application/json"}
WRONG = [  # the address, the body of a POST, and what the refusal names
    ("/api/jobs?limit=501", None, "500"),
    ("/api/analytics/times?period=3600", None, "period_s"),
    ("/api/analytics/changes?before=1e300", None, "before"),
    ("/api/pools/status?period_s=1e300", None, "period_s"),
    ("/api/export/times.csv?by=nothing", None, "by"),
    ("/api/pools/sleep", '{"pol": "big"}', "pol"),
    ("/api/pools/sleep", '{"force": 1}', "force"),
    ("/api/pools/wake", '{"count": true}', "count"),
    ("/api/pools/sleep", "[]", "JSON object"),
    ("/api/hosts/drain", '{"name": ', "not JSON"),
    ("/api/tokens/create", '{"name": "no good"}', "64"),
    ("/api/runners/drain", r'{"runner": "\ud800"}', "runner"),
    ("/api/runners/drain", r'{"runner": "a", "\ud800": 1}', ""),
    ("/api/scenario", '{"days": NaN}', "days"),
    ("/api/scenario", '{"changes": {"host.slots": Infinity}}', "host.slots"),
    ("/api/scenario", '{"host_slots": {"mini": false}}', "mini"),
    ("/api/settings", json.dumps({"changes": {"tiers.order": ["a"] * 10_001}}), "10,000"),
    ("/api/settings", json.dumps({"changes": {"a" * 200 + str(n): 1 for n in range(500)}}), "aaa"),
    ("/api/pools/wake", json.dumps(dict.fromkeys(map(str, range(1000)), 1)), "more"),
]


async def test_a_wrong_request_gets_a_short_sentence_that_names_the_flaw(open_site):
    fleet, owner = await open_site()

    for address, body, named in WRONG:
        answer = await owner.request("POST" if body else "GET", address, content=body, headers=JSON)

        assert answer.status_code == 400, (address, body)
        assert named in answer.json()["detail"], address
        assert len(answer.content) < 4000, address

    async def of_unstated_length():
        yield b" " * (MAX_BODY_BYTES + 1)

    for content in (b" " * (MAX_BODY_BYTES + 1), of_unstated_length()):
        answer = await owner.post("/api/settings", content=content, headers=JSON)
        assert (answer.status_code, "1 MiB" in answer.json()["detail"]) == (413, True)
    as_a_form = await owner.post("/api/pools/sleep", data={"pool": "big"})
    assert (as_a_form.status_code, "Content-Type" in as_a_form.json()["detail"]) == (400, True)
    assert (await owner.put("/api/settings")).headers["allow"] == "GET, HEAD, POST"
    assert (await owner.head("/api/settings")).status_code == 200
    page = await owner.get("/nothing", headers={"accept": "text/html"})
    assert (page.status_code, 'href="/"' in page.text) == (404, True)

    before = fleet.settings.file.read_text()
    assert (await owner.get("/api/settings")).json()["read_only"]  # as it is no daemon
    assert (await owner.post("/api/settings", json={"changes": {"host.slots": 9}})).status_code == 400
    assert fleet.settings.file.read_text() == before
