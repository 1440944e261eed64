"""A scripted model provider that speaks real HTTP/1.1 on loopback, for all three wire APIs.

It runs in threads of its own, so trio tests and subprocess tests use it alike. `wait_for_requests` and
`Seen.closed.wait` block: from trio, call them with `trio.to_thread.run_sync`.
"""

import collections
import contextlib
import json
import select
import socket
import socketserver
import threading
import time
from http.server import BaseHTTPRequestHandler
from urllib.parse import urlsplit

import msgspec

from tests.support.provider_checks import READERS, Conversation, Refused, require
from tests.support.provider_replies import EVENTS, Call, Calls, Fail, Js, Raw, Say, Silent, chunk, sse

__all__ = ["APIS", "Call", "Calls", "Fail", "Js", "Raw", "Say", "ScriptedProvider", "Seen", "Silent", "chunk", "sse"]

PATHS = {"/chat/completions": "openai-chat", "/responses": "openai-responses", "/messages": "anthropic"}
APIS = tuple(PATHS.values())


class Seen(Conversation):
    """One request. `closed` is set once the client has hung up or the reply has finished."""

    def __init__(self, api, path, headers, raw, port):
        super().__init__()
        self.api = api
        self.path = path
        self.headers = headers  # looked up in any letter case
        self.raw = raw
        self.port = port  # the client's, which tells one connection from another
        self.time = time.time()
        self.body = {}
        self.closed = threading.Event()

    def read(self, rules=()):
        """Return why the real API would refuse this request, or None."""
        try:
            self.body = msgspec.json.decode(self.raw)  # which refuses invalid Unicode
            require(self.body["stream"] is True and self.body["model"], "a model and streaming are required")
            require(self.body.get("tools") != [], "tools must not be empty")
            require(self.api != "anthropic" or self.headers["anthropic-version"], "anthropic-version is required")
            READERS[self.api](self.body, self)
            self.all_answered()
            for rule in rules:
                rule(self)
        except Refused as refusal:
            return str(refusal)
        except (ValueError, KeyError, TypeError) as error:
            return f"malformed request: {error!r}"
        return None


class ScriptedProvider:
    def __init__(self, tls=None):
        self.requests = []
        self.rejections = []
        self.rules = []  # of one vendor: each takes a request, and may raise Refused
        self.pages = {}  # the JSON at other paths, or functions that give it
        self.visited = []  # those paths
        self.respond = lambda request: Say("ok")
        self._script = collections.deque()
        self._changed = threading.Condition()
        self._server = _Server(self, tls)
        self._thread = threading.Thread(target=self._server.serve, daemon=True)
        self.port = self._server.server_address[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/v1"

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self._server.socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self.hang_up()
        self._server.server_close()

    def config(self, api="openai-chat", context_window=128000):
        window = f"context_window = {context_window}\n" if context_window else ""
        return f'model = "mock/mock"\n\n[providers.mock]\napi = "{api}"\nbase_url = "{self.url}"\n{window}'

    def script(self, *replies):
        self._script.extend(replies)

    def wait_for_requests(self, count, timeout=30):
        """Wait until `count` requests have come in all, and return the last of them."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.requests) >= count, timeout)
        assert arrived, f"the provider got {len(self.requests)} of {count} requests"
        return self.requests[count - 1]

    def hang_up(self):
        """Drop every open connection."""
        for client in self._server.clients.copy():
            with contextlib.suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _reply_to(self, seen):
        refusal = seen.read(self.rules)
        with self._changed:
            if refusal:
                self.rejections.append(refusal)
            reply = Fail(400, refusal) if refusal else self._script.popleft() if self._script else None
            self.requests.append(seen)
            self._changed.notify_all()
        try:
            return reply or self.respond(seen)
        except Exception as error:  # a dropped connection would be waited out as an outage
            self.rejections.append(f"respond raised {error!r}")
            return Fail(400, self.rejections[-1])


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, provider, tls):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider = provider
        self.tls = tls
        self.clients = set()

    def serve(self):
        with contextlib.suppress(OSError):  # shutting the socket down ends this
            while True:
                client, address = self.socket.accept()
                if self.tls:
                    client = self.tls.wrap_socket(client, server_side=True, do_handshake_on_connect=False)
                self.clients.add(client)
                self.process_request(client, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(OSError):  # the client hung up
            super().handle()
        self.server.clients.discard(self.connection)

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.server.provider.visited.append(self.path)
        page = self.server.provider.pages.get(self.path)
        if page is None:
            self._fail(Fail(404, f"no such path: {self.path}"))
        else:
            self._send_json(200, page() if callable(page) else page, {})

    def do_POST(self):
        length = int(self.headers["Content-Length"])
        raw = self.rfile.read(length)
        if len(raw) < length:
            raise ConnectionResetError
        api = next((api for ending, api in PATHS.items() if urlsplit(self.path).path.endswith(ending)), None)
        if api is None:
            self.do_GET()
            return
        seen = Seen(api, self.path, self.headers, raw, self.client_address[1])
        try:
            match self.server.provider._reply_to(seen):
                case Say() as say:
                    self._say(say, *EVENTS[api](say, seen.body["model"]))
                case Raw() as reply:
                    self._raw(reply)
                case Fail() as failure:
                    self._fail(failure)
                case Silent():
                    self._pause(None)
                case other:
                    raise TypeError(f"not a reply: {other!r}")
        finally:
            seen.closed.set()

    def _say(self, say, head, body, tail):
        self._begin("text/event-stream")
        if not (say.gap or say.hold or say.stall):
            self._write(sse(*head, *body, *tail), last=True)
            return
        self._write(sse(*head))
        for events in [[event] for event in body] if say.gap else [body]:
            self._write(sse(*events))
            self._pause(say.gap)
        while say.hold and not say.hold.wait(0.01):
            self._pause(0)
        if say.stall:
            self._pause(None)
        self._write(sse(*tail), last=True)

    def _raw(self, reply):
        self._begin(reply.content_type)
        for data in reply.chunks:
            self._write(data)
            self._pause(reply.gap)
        if reply.stall:
            self._pause(None)
        if reply.cut:
            raise ConnectionResetError
        self._write(b"", last=True)

    def _fail(self, failure):
        self._send_json(failure.status, {"error": {"message": failure.message, **failure.fields}}, failure.headers)

    def _send_json(self, status, value, headers):
        body = json.dumps(value).encode()
        self.send_response_only(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def _begin(self, content_type):
        self.send_response_only(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def _write(self, data, last=False):
        self.wfile.write((b"%x\r\n%s\r\n" % (len(data), data) if data else b"") + (b"0\r\n\r\n" if last else b""))

    def _pause(self, seconds):
        """Wait, for ever if `seconds` is None, and raise as soon as the client hangs up."""
        poll = select.poll()
        poll.register(self.connection, select.POLLRDHUP)
        if poll.poll(None if seconds is None else seconds * 1000):
            raise ConnectionResetError
