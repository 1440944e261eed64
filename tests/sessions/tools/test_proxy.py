"""The proxy on real sockets, with curl as its client. The host stands on 127.0.0.2."""

import base64
import random
import subprocess
from contextlib import suppress
from functools import partial

import pytest
import trio

from sessions.tools.function import ToolError
from sessions.tools.web import dialing
from sessions.tools.web.proxy import Proxy
from tests.support.tools import FakeContext, eventually, with_rules

BODY = random.Random(1).randbytes(3 << 20)


class Host:
    """Answers each connection's request with BODY. As a proxy, it first accepts a CONNECT or a SOCKS greeting."""

    def __init__(self):
        self.heard = []

    async def serve(self, stream):
        data = b""
        try:
            while chunk := await stream.receive_some():
                data += chunk
                if data.startswith(b"\x05"):
                    await stream.send_all(b"\x05\x00" if len(data) == 3 else b"\x05\x00\x00\x01" + bytes(6))
                elif data.startswith(b"CONNECT") and data.endswith(b"\r\n\r\n"):
                    await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
                elif data.endswith(b"\r\n\r\n" if data.startswith(b"GET") else b"the end"):
                    await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(BODY), BODY))
                else:
                    continue
                self.heard.append(data)
                data = b""
        except trio.BrokenResourceError:
            pass


class Rig:
    async def start(self, nursery, workspace):
        self.host, self.proxy, self.workspace = Host(), Proxy(nursery), workspace
        (listener,) = await nursery.start(partial(trio.serve_tcp, self.host.serve, 0, host="127.0.0.2"))
        self.place = f"127.0.0.2:{listener.socket.getsockname()[1]}"
        (self.entrance,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        self.port = self.entrance.socket.getsockname()[1]
        nursery.start_soon(self.proxy.serve, self.entrance.socket)

    def attend(self, allow=(), deny=(), **more):
        self.context = FakeContext(self.workspace, "auto", with_rules(allow, deny), **more)
        return self.proxy.attend(self.context)

    async def curl(self, *arguments):
        argv = ["curl", "-qs", "--noproxy", "", "-x", f"127.0.0.1:{self.port}", *arguments]
        return (await trio.run_process(argv, capture_stdout=True, stderr=subprocess.DEVNULL, check=False)).stdout


@pytest.fixture
async def rig(nursery, tmp_path):
    await (rig := Rig()).start(nursery, tmp_path)
    with rig.entrance.socket:
        yield rig


@pytest.mark.parametrize("style", [(), ("--proxytunnel",)])
async def test_an_allowed_host_is_reached_with_every_byte(rig, style):
    visit = rig.attend(allow=["net(127.0.0.2)"])
    assert await rig.curl(*style, f"http://{rig.place}/a%20b?c") == BODY
    assert await rig.curl(*style, "-d", "x" * 50_000 + "the end", f"http://{rig.place}") == BODY
    assert rig.host.heard[0].startswith(b"GET /a%20b?c HTTP/1.1\r\n")
    assert rig.host.heard[1].endswith(b"\r\n\r\n" + b"x" * 50_000 + b"the end")
    assert (rig.context.approvals, await visit.outcome()) == ([], "")


async def test_a_request_names_only_the_host_that_was_judged(rig):
    rig.attend(allow=["net(127.0.0.2)"])
    await rig.curl("-H", "Host: other.test", f"http://{rig.place}/")
    assert f"Host: {rig.place}\r\n".encode() in rig.host.heard[0]
    assert b"other.test" not in rig.host.heard[0]


async def test_waiting_connections_share_one_approval_which_holds_for_the_turn(rig):
    async def once_all_wait():
        await eventually(lambda: rig.proxy.open_approvals[0].answered.statistics().tasks_waiting == 3)
        return "allow_once"

    async def download():
        assert await rig.curl(f"http://{rig.place}/") == BODY

    rig.attend(answers=[once_all_wait])
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(download)
    rig.proxy.attend(rig.context)
    await download()
    ((action, decision),) = rig.context.approvals
    assert (action.title, decision.rules) == (f"connect to {rig.place}", (f"net({rig.place})",))
    rig.attend()
    assert b"refused the connection" in await rig.curl(f"http://{rig.place}/")


async def test_a_refusal_reaches_the_model_and_retries_do_not_ask_again(rig):
    visit = rig.attend(answers=["deny"])
    for _ in range(2):
        assert await rig.curl("-p", f"http://{rig.place}/") == b""
    assert f"unless the user adds net({rig.place})" in await visit.outcome()
    assert await visit.outcome() == ""
    next_command = rig.proxy.attend(rig.context)
    await rig.curl(f"http://{rig.place}/")
    assert "refused" in await next_command.outcome() and await visit.outcome() == ""
    assert (len(rig.context.approvals), rig.host.heard) == (1, [])


@pytest.mark.parametrize(
    ("failed", "output", "has_left", "goes_on", "stays_open"),
    [
        (False, "saved", True, True, False),
        (False, "saved", False, True, True),
        (True, "", True, False, True),
        (False, "operation timed out", True, False, True),
        (False, "cannot fetch site.test", True, False, True),
    ],
)
@pytest.mark.parametrize("seconds", [1, 60])
async def test_only_a_command_that_did_well_without_a_host_goes_on_unanswered(
    nursery, tmp_path, autojump_clock, failed, output, seconds, has_left, goes_on, stays_open
):
    async def connect():
        with suppress(ToolError):
            await proxy.admit("site.test", 443, (), lambda: has_left)

    proxy = Proxy(nursery)
    visit = proxy.attend(FakeContext(tmp_path, "auto", answers=[trio.sleep_forever]))
    nursery.start_soon(connect)
    await trio.sleep(seconds)
    with trio.move_on_after(3600) as stalled:
        assert ("run it again" in await visit.outcome(True, failed, output)) != stays_open
    assert (not stalled.cancelled_caught, bool(proxy.open_approvals)) == (goes_on, stays_open)


@pytest.mark.parametrize("is_job", [False, True])
async def test_a_command_that_gave_up_is_told_to_run_again_and_its_request_is_not_sent(rig, is_job):
    gone = trio.Event()

    async def late():
        await gone.wait()
        return "allow_once"

    visit = rig.attend(answers=[late])
    with (await trio.open_tcp_stream("127.0.0.1", rig.port)).socket as client:
        await client.send(f"GET http://{rig.place}/ HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        await eventually(lambda: rig.context.approvals)
    gone.set()
    with trio.fail_after(30):
        while not (told := await visit.outcome(wait=not is_job)):
            await trio.sleep(0.01)
    assert "you can run it again" in told
    assert visit.waited > 0
    assert await rig.curl(f"http://{rig.place}/") == BODY
    assert (len(rig.context.approvals), len(rig.host.heard)) == (1, 1)


@pytest.mark.parametrize("host", ["127.0.0.2", "0x7f.2", "2130706434", "[::ffff:127.0.0.2]"])
async def test_a_wildcard_rule_reaches_no_private_address_however_it_is_spelled(rig, host):
    rig.attend(allow=["net"])
    async with await trio.open_tcp_stream("127.0.0.1", rig.port) as client:
        await client.send_all(f"CONNECT {rig.place.replace('127.0.0.2', host)} HTTP/1.1\r\nHost: a\r\n\r\n".encode())
        assert (await client.receive_some()).startswith(b"HTTP/1.1 403")
    assert rig.context.approvals[0][1].rules == (f"net({rig.place})",)


class Names(trio.abc.HostnameResolver):
    """`inside.test` is at 127.0.0.2, and no other name exists."""

    def __init__(self):
        self.asked = []
        trio.socket.set_custom_hostname_resolver(self)

    async def getaddrinfo(self, host, port, *_):
        self.asked.append(host)
        if host != b"inside.test":
            raise trio.socket.gaierror("no such name")
        return [(trio.socket.AF_INET, trio.socket.SOCK_STREAM, 0, "", ("127.0.0.2", port))]

    async def getnameinfo(self, *_):
        raise NotImplementedError


async def test_a_name_is_looked_up_only_once_allowed_and_its_private_address_is_shown(rig):
    names, url = Names(), f"http://{rig.place.replace('127.0.0.2', 'inside.test')}/"
    rig.attend()
    assert b"refused" in await rig.curl(url)
    assert names.asked == []
    rig.attend(allow=["net(*.test)"], answers=["allow_always"])
    assert await rig.curl(url) == BODY
    assert "inside.test is at 127.0.0.2" in rig.context.approvals[0][1].reason
    assert rig.context.grants == [f"net({rig.place})"]
    visit = rig.attend(allow=["net(*.test)"], deny=["net(127.0.0.*)"])
    assert b"net(127.0.0.*) forbids it" in await rig.curl(url)
    await rig.curl("http://missing.test/")
    assert "could not reach missing.test:80: no such name" in await visit.outcome()


async def test_it_chains_to_the_users_own_proxy(rig):
    Names()
    own = f"http://me:s%40cret@{rig.place}"
    rig.attend(allow=["net(site.test)"], environ={"HTTP_PROXY": own, "HTTPS_PROXY": own})
    assert await rig.curl("http://site.test/a") == await rig.curl("-p", "http://site.test/b") == BODY
    plain, connect, tunnelled = rig.host.heard
    assert plain.startswith(b"GET http://site.test/a ")
    assert connect.startswith(b"CONNECT site.test:80 ")
    assert [base64.b64encode(b"me:s@cret") in each for each in (plain, connect, tunnelled)] == [True, True, False]


@pytest.mark.parametrize(
    "junk", [b"\x16\x03\x01 hello", b"GET /a HTTP/1.1\r\nHost: a\r\n\r\n", b"CONNECT a:b HTTP/1.0\n\n"]
)
async def test_what_is_no_proxy_request_is_refused(rig, junk):
    rig.attend(allow=["net"])
    async with await trio.open_tcp_stream("127.0.0.1", rig.port) as client:
        await client.send_all(junk)
        assert (await client.receive_some()).startswith(b"HTTP/1.1 400")


def test_private_addresses_are_those_of_this_machine_and_its_networks():
    private = ["10.1.2.3", "169.254.0.1", "192.168.1.1", "0.0.0.0", "::1", "::", "fd00::1", "fe80::1", "100.64.0.1"]
    assert list(filter(dialing.is_private, [*private, "203.0.113.7", "198.18.0.1", "2001:db8::1"])) == private
