"""Connections: their reuse, their number, TLS and proxies."""

import contextlib
import datetime
import functools
import ipaddress
import ssl
import subprocess
import sys
import threading

import psutil
import pytest
import trio
import trio.testing
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sessions.providers.connections import CROWD, IDLE_SECONDS, PROMPT_READS
from sessions.providers.messages import Request
from sessions.settings.schema import ProviderTimeouts
from tests.sessions.providers.harness import Heard, until, user, wait
from tests.support.provider import Fail, Say, ScriptedProvider, Silent, chunk, sse

REPLY = sse(chunk("stop", content="fine"))


def connected_to(provider):
    return [c for c in psutil.Process().net_connections("tcp") if c.raddr and c.raddr.port == provider.port]


async def relay(client, port):
    async def pour(source, sink):
        async for data in source:
            await sink.send_all(data)

    with contextlib.suppress(ExceptionGroup):  # one side hung up
        async with await trio.open_tcp_stream("127.0.0.1", port) as server, trio.open_nursery() as both:
            both.start_soon(pour, client, server)
            both.start_soon(pour, server, client)


@pytest.fixture
def secure(tmp_path):
    """A provider behind TLS, and the file of its self-signed certificate."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    hosts = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("provider.invalid")]
    day = datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName(hosts), False).sign(key, hashes.SHA256())
    pem, path = serialization.Encoding.PEM, tmp_path / "certificate.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    with ScriptedProvider(tls=context) as scripted:
        yield scripted, str(path)


def test_importing_the_router_loads_no_http_stack():
    code = "import sys, sessions.providers.router; print(*{'h11', 'httpcore2', 'httpx2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


async def test_connections_are_used_again_and_closed_when_idle(mock_clock, harness, provider):
    for _ in range(10):
        await harness.ask()
        await trio.testing.wait_all_tasks_blocked()
    assert len({request.port for request in provider.requests}) == len(connected_to(provider)) == 1
    mock_clock.jump(IDLE_SECONDS)
    await until(lambda: not connected_to(provider))


async def test_a_connection_that_the_server_closed_meanwhile_costs_no_retry(harness, provider):
    await harness.ask()
    await trio.testing.wait_all_tasks_blocked()
    provider.hang_up()
    await until(lambda: all(c.status == psutil.CONN_CLOSE_WAIT for c in connected_to(provider)))
    await harness.ask()
    assert (harness.text, harness.heard.retries) == ("ok", [])


async def test_many_streams_run_at_once(harness, provider):
    hold, listeners = threading.Event(), [Heard() for _ in range(200)]
    provider.respond = lambda request: Say(request.user_texts[0], hold=hold)
    async with trio.open_nursery() as turns:
        for number, listener in enumerate(listeners):
            turns.start_soon(harness.router.complete, "mock/mock", Request("", [user(str(number))]), listener)
        await wait(provider.wait_for_requests, 200)
        hold.set()
    assert [listener.texts for listener in listeners] == [[str(number)] for number in range(200)]


async def test_a_base_url_may_have_spaces_a_last_slash_and_a_query(harness, provider):
    harness.use(base_url=f" {provider.url}/?api-version=1 ")
    await harness.ask()
    assert harness.sent.path == "/v1/chat/completions?api-version=1"


@pytest.mark.parametrize(
    "url", ["", "127.0.0.1:{}/v1", "http://127.0.0.1:x", "http://me:pw@127.0.0.1:{}", "http://127.0.0.1:{}/a b"]
)
async def test_a_bad_base_url_is_named_at_once(harness, provider, url):
    harness.use(base_url=url.format(provider.port))
    error = await harness.failure()
    assert (error.kind, harness.heard.retries) == ("config", []) and "base_url" in str(error)


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (b"HTTP/1.0 200 OK\r\n\r\n" + REPLY, "fine"),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\nContent-Length: %d\n\n%bjunk" % (len(REPLY), REPLY), "fine"),
        (b"HTTP/1.1 413 Too Large\r\nContent-Length: 4\r\n\r\nless", "HTTP 413: less"),
        (b"SSH-2.0-OpenSSH\r\n", "not valid HTTP"),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 400_000, "headers are larger"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n", "closed in the middle"),
        (b"", "closed without an answer"),
    ],
    ids=range(7),
)
async def test_any_framing_is_read_and_a_bad_one_is_named(mock_clock, harness, nursery, answer, outcome):
    async def serve(client):
        await client.receive_some()
        with contextlib.suppress(trio.BrokenResourceError):
            await client.send_all(answer)

    (listener,) = await nursery.start(functools.partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
    url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}/v1"
    harness.use(base_url=url, settings={"provider_timeouts": ProviderTimeouts(outage_ms=0)})
    if outcome == "fine":
        await harness.ask()
        assert harness.text == "fine"
    else:
        assert outcome in str(await harness.failure("x" * 10_000_000 if "413" in outcome else "hi"))


async def test_a_long_request_and_a_long_reply_pass_through_tls_whole(harness, secure):
    provider, certificate = secure
    provider.respond = lambda request: Say(request.user_texts[-1])
    harness.use(base_url=provider.url, environ={"SSL_CERT_FILE": certificate})
    for text in (" ".join(map(str, range(300_000))), "again"):
        await harness.ask(text)
        assert harness.text == text
    assert len({request.port for request in provider.requests}) == 1


async def test_a_redirect_is_not_followed(harness, provider):
    provider.script(Fail(307, headers={"Location": f"{provider.url}/responses"}))
    assert "check base_url" in str(await harness.failure())
    assert len(provider.requests) == 1


async def test_a_certificate_must_be_trusted(harness, secure):
    provider, certificate = secure
    harness.use(base_url=provider.url, environ={"SSL_CERT_FILE": certificate})
    await harness.ask()
    harness.use(base_url=provider.url)
    assert "certificate verify failed" in str(await harness.failure())
    assert (len(provider.requests), harness.heard.retries) == (1, [])


async def test_the_clients_proxy_is_used_but_not_for_loopback(harness, provider):
    environ = {"HTTP_PROXY": f"http://me:p%40ss@127.0.0.1:{provider.port}"}
    harness.use(base_url="http://provider.invalid/v1", environ=environ)
    await harness.ask()
    assert harness.sent.path == "http://provider.invalid/v1/chat/completions"
    assert harness.sent.headers["proxy-authorization"] == "Basic bWU6cEBzcw=="
    harness.use(environ=environ)
    await harness.ask()
    assert harness.sent.path == "/v1/chat/completions"


async def test_https_is_tunnelled_through_the_proxy(harness, secure, nursery):
    provider, certificate = secure
    asked = []

    async def tunnel(client):
        asked.append(await client.receive_some())
        await client.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        await relay(client, provider.port)

    (listener,) = await nursery.start(functools.partial(trio.serve_tcp, tunnel, 0, host="127.0.0.1"))
    environ = {"https_proxy": f"127.0.0.1:{listener.socket.getsockname()[1]}", "SSL_CERT_FILE": certificate}
    harness.use(base_url="https://provider.invalid/v1", environ=environ)
    await harness.ask()
    assert harness.text == "ok" and asked[0].startswith(b"CONNECT provider.invalid:443 ")


async def test_all_proxy_may_be_a_socks_proxy(harness, provider, nursery):
    asked = []

    async def socks(client):
        await client.receive_some()
        await client.send_all(b"\x05\x00")
        asked.append(await client.receive_some())
        await client.send_all(b"\x05\x00\x00\x01" + bytes(6))
        await relay(client, provider.port)

    (listener,) = await nursery.start(functools.partial(trio.serve_tcp, socks, 0, host="127.0.0.1"))
    environ = {"ALL_PROXY": f"socks5h://127.0.0.1:{listener.socket.getsockname()[1]}"}
    harness.use(base_url="http://provider.invalid/v1", environ=environ)
    await harness.ask()
    assert harness.text == "ok" and b"provider.invalid" in asked[0]


@pytest.mark.parametrize("tls", [False, True])
async def test_in_a_crowd_the_deltas_of_a_long_reply_are_read_together(mock_clock, harness, provider, secure, tls):
    provider, certificate = secure if tls else (provider, "")
    harness.use(base_url=provider.url, environ={"SSL_CERT_FILE": certificate})
    provider.respond = lambda request: Silent()
    words, heard = [f"{number} " for number in range(60)], Heard()
    async with trio.open_nursery() as crowd:
        for _ in range(CROWD):
            crowd.start_soon(harness.router.complete, "mock/mock", Request("", [user("hi")]), Heard())
        await wait(provider.wait_for_requests, CROWD)
        provider.script(Say(*words, gap=0.002))
        async with trio.open_nursery() as turn:
            turn.start_soon(harness.router.complete, "mock/mock", Request("", [user("hi")]), heard)
            await until(lambda: len(provider.requests) > CROWD and provider.requests[-1].closed.is_set())
            mock_clock.autojump_threshold = 0.05
        crowd.cancel_scope.cancel()
    assert "".join(heard.texts) == "".join(words) and len(heard.texts) <= PROMPT_READS + 2
