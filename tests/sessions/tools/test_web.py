import gzip
import socket
from contextlib import suppress

import pytest
import trio

from sessions.tools.function import ToolError
from sessions.tools.web.values import MAX_BODY_BYTES
from tests.support.tools import eventually, with_rules


@pytest.fixture
def site(new_site):
    site = new_site()
    site.routes["/"] = (200, {"X-Kind": "greeting"}, "\ufeffhé".encode())
    return site


def redirect(to, status=302):
    return status, {"location": to}, b""


async def test_a_request_and_its_response(workshop, site):
    response = await workshop.call("fetch", site.url, {"method": "post", "body": "é", "headers": {"X-Id": "7"}})
    assert (response.status, response.body, response.headers["x-kind"]) == (200, "hé", "greeting")
    method, _, headers, body = site.requests[0]
    assert (method, headers["x-id"], body) == ("POST", "7", "é".encode())
    assert (await workshop.call("fetch", f"{site.url}/missing")).status == 404


@pytest.mark.parametrize("mode", ["plan", "ask", "auto"])
async def test_nothing_is_sent_without_permission(workshop, site, mode):
    with pytest.raises(ToolError, match="denied"):
        await workshop.call("fetch", site.url, context=workshop.context(mode))
    assert site.requests == []


async def test_each_redirect_passes_the_policy(workshop, site, new_site):
    other = new_site()
    site.routes["/away"] = redirect(f"{other.url}/private")
    context = workshop.context("ask", settings=with_rules(allow=[f"fetch({site.url}/*)"]))
    with pytest.raises(ToolError, match="denied"):
        await workshop.call("fetch", f"{site.url}/away", context=context)
    assert [action.title for action, _ in context.approvals] == [f"GET {other.url}/private"]
    assert other.requests == []


async def test_the_policy_sees_the_url_that_is_sent(workshop, site):
    context = workshop.context("ask", settings=with_rules(allow=[f"fetch({site.url}/docs/*)"]), answers=["allow_once"])
    await workshop.call("fetch", f"{site.url}/docs/../admin#part", {"headers": {"Host": "other"}}, context=context)
    assert context.approvals[0][0].title == f"GET {site.url}/admin"
    assert (site.requests[0][1], site.requests[0][2]["host"]) == ("/admin", site.url.removeprefix("http://"))


async def test_credentials_follow_a_redirect_only_within_the_origin(workshop, site, new_site):
    other = new_site()
    site.routes |= {"/a": redirect("/b", 307), "/b": redirect(f"{other.url}/c", 307)}
    credentials = {"Authorization": "Bearer one", "Cookie": "two=2", "X-Api-Key": "three"}
    response = await workshop.call("fetch", f"{site.url}/a", {"method": "POST", "body": "x", "headers": credentials})
    assert response.redirected and response.url == f"{other.url}/c"
    assert {name: site.requests[1][2][name] for name in credentials} == credentials
    assert not any(name in other.requests[0][2] for name in credentials) and other.requests[0][3] == b"x"


async def test_redirects_can_be_refused_and_are_bounded(workshop, site):
    site.routes["/loop"] = redirect("/loop")
    assert (await workshop.call("fetch", f"{site.url}/loop", {"redirect": "manual"})).status == 302
    with pytest.raises(ToolError, match="redirects to"):
        await workshop.call("fetch", f"{site.url}/loop", {"redirect": "error"})
    with pytest.raises(ToolError, match="more than 10 redirects"):
        await workshop.call("fetch", f"{site.url}/loop")


@pytest.mark.parametrize("url", ["file:///nothing", "nonsense", "http://", "http://a:b@SITE/", "http://SITE/\n/"])
async def test_a_bad_url_is_refused_also_as_a_redirect(workshop, site, url):
    url = url.replace("SITE", site.url.removeprefix("http://"))
    with pytest.raises(ToolError, match="fetch: "):
        await workshop.call("fetch", url)
    assert site.requests == []
    if url.startswith(("file:", "http://a")):
        site.routes["/to"] = redirect(url)
        with pytest.raises(ToolError, match="fetch: "):
            await workshop.call("fetch", f"{site.url}/to")


@pytest.mark.parametrize("headers", [{"a": "1\r\nb: 2"}, {"a b": "1"}, {"a": "😀"}])
async def test_a_bad_header_is_an_error(workshop, site, headers):
    with pytest.raises(ToolError, match="fetch: "):
        await workshop.call("fetch", site.url, {"headers": headers})


async def test_a_wrong_content_length_is_replaced(workshop, site):
    await workshop.call("fetch", site.url, {"method": "POST", "body": "é", "headers": {"Content-Length": "1"}})
    assert site.requests[0][3] == "é".encode()


def endless(handler):
    handler.send_response(200)
    handler.end_headers()
    with suppress(ConnectionError):
        while True:
            handler.wfile.write(bytes(1 << 16))


@pytest.mark.parametrize("compressed", [False, True])
async def test_a_huge_body_is_refused(workshop, site, compressed):
    bomb = (200, {"content-encoding": "gzip"}, gzip.compress(bytes(3 * MAX_BODY_BYTES), 1))
    site.routes["/huge"] = bomb if compressed else endless
    with pytest.raises(ToolError, match="over 10 MiB"):
        await workshop.call("fetch", f"{site.url}/huge")


async def test_a_body_that_is_cut_short_is_an_error(workshop, site):
    site.routes["/cut"] = (200, {"content-length": 100}, b"half")
    with pytest.raises(ToolError, match="fetch: "):
        await workshop.call("fetch", f"{site.url}/cut")


async def test_a_refused_connection_is_an_error(workshop):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(ToolError, match="refused"):
            await workshop.call("fetch", f"http://127.0.0.1:{reserved.getsockname()[1]}/")


async def test_silence_times_out_but_an_approval_costs_no_time(workshop, site, mock_clock, nursery):
    mock_clock.rate = 1
    context = workshop.context("ask", answers=[lambda: mock_clock.jump(3600) or "allow_always"])
    assert (await workshop.call("fetch", site.url, context=context)).status == 200

    closed = []
    site.routes["/silent"] = lambda handler: closed.append(handler.rfile.read())

    async def let_time_pass():
        await eventually(lambda: len(site.requests) == 2)
        mock_clock.jump(60)

    nursery.start_soon(let_time_pass)
    with pytest.raises(ToolError, match="took over 60000 ms"):
        await workshop.call("fetch", f"{site.url}/silent", context=context)
    await eventually(lambda: closed)


async def test_the_turns_proxy_is_used(workshop, site):
    site.routes["http://example.invalid/"] = (200, {}, b"by proxy")
    context = workshop.context(environ={"HTTP_PROXY": site.url})
    with trio.fail_after(30):
        assert (await workshop.call("fetch", "http://example.invalid/", context=context)).body == "by proxy"
