import textwrap
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from protocol.paths import Paths
from sessions.secrets import Secrets
from sessions.settings.schema import Settings
from sessions.tools.shell.functions import Shell
from sessions.tools.shell.jail import Jail
from sessions.tools.shell.keepers import Keepers
from sessions.tools.toolbox import Toolbox, ToolServices
from tests.support.tools import FakeContext


class Workshop:
    """A daemon's tool services, and one session's toolbox in an empty workspace."""

    def __init__(self, nursery, root):
        self.workspace = root / "workspace"
        self.extensions = root / "turnd" / "extensions"
        self.workspace.mkdir()
        self.extensions.mkdir(parents=True)
        self.secrets = Secrets()
        self.services = ToolServices(nursery, self.secrets, Paths({"TURND_HOME": str(root / "turnd")}))
        self.toolbox = self.new_toolbox()

    def new_toolbox(self, session_id="session-1"):
        return Toolbox(self.services, session_id, str(self.workspace))

    def context(self, mode="yolo", **options):
        return FakeContext(self.workspace, mode, secrets=self.secrets, **options)

    def install(self, name, source):
        path = self.extensions / name
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    async def prepare(self, settings=None, project=None, servers=None):
        return await self.toolbox.prepare(settings or Settings(), project or {}, servers or {})

    async def call(self, name, *args, context=None):
        return await self.toolbox.call(context or self.context(), name, list(args))


@pytest.fixture
async def workshop(nursery, tmp_path):
    workshop = Workshop(nursery, tmp_path)
    yield workshop
    workshop.toolbox.close()
    workshop.services.abandon()
    workshop.services.library.forget()


class Site(ThreadingHTTPServer):
    """`routes` maps a path to (status, headers, body), or to a function that answers through the handler."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes = {}
        self.requests = []  # (method, path, headers, body)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.requests.append((self.command, self.path, self.headers, body))
        route = self.server.routes.get(self.path, (404, {}, b"nothing here"))
        if callable(route):
            route(self)
            return
        status, headers, body = route
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(ConnectionError):  # the client may refuse a body halfway
            self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def new_site():
    sites = []
    yield lambda: sites.append(Site()) or sites[-1]
    for site in sites:
        site.shutdown()
        site.server_close()


@pytest.fixture
async def shell(nursery):
    return Shell(nursery, Keepers(nursery), Jail())
