"""An MCP server on loopback that is its own OAuth authorization server, and approves every login at once."""

import base64
import hashlib
import json
import secrets
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit


def browse(url):
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).close()


class ProtectedServer(ThreadingHTTPServer):
    """Its tool `token` returns the caller's token, and `admin` needs that scope. A refresh token works once."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/mcp"
        self.logins = []  # the queries of authorization requests
        self.grants = []  # the forms of token requests
        self.access, self.refresh = {}, {}  # valid tokens, with their scopes
        self.issued = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        if url.path == "/.well-known/oauth-protected-resource/mcp":
            self._send(200, {"resource": server.url, "authorization_servers": [server.origin]})
        elif url.path == "/.well-known/oauth-authorization-server":
            kinds = ("authorization", "token", "registration", "revocation")
            endpoints = {f"{kind}_endpoint": f"{server.origin}/{kind}" for kind in kinds}
            self._send(200, {"issuer": server.origin, "code_challenge_methods_supported": ["S256"], **endpoints})
        elif url.path == "/authorization":
            server.logins.append(query := dict(parse_qsl(url.query)))
            answer = urlencode({"code": len(server.logins) - 1, "state": query["state"]})
            self._send(302, {}, {"Location": f"{query['redirect_uri']}?{answer}"})
        else:
            self._send(405, {})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        if self.path == "/registration":
            self._send(201, {"client_id": "registered"})
        elif self.path == "/revocation":
            self.server.access.clear()
            self.server.refresh.pop(dict(parse_qsl(body))["token"], None)
            self._send(200, {})
        elif self.path == "/token":
            self._issue(dict(parse_qsl(body)))
        else:
            self._serve(json.loads(body))

    def _issue(self, form):
        server, scope = self.server, None
        server.grants.append(form)
        if form["grant_type"] == "refresh_token":
            scope = server.refresh.pop(form["refresh_token"], None)
        elif form["grant_type"] == "authorization_code":
            login, digest = server.logins[int(form["code"])], hashlib.sha256(form["code_verifier"].encode()).digest()
            if base64.urlsafe_b64encode(digest).decode().rstrip("=") == login["code_challenge"]:
                scope = login["scope"]
        else:
            scope = "read"
        if scope is None:
            return self._send(400, {"error": "invalid_grant"})
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        server.access[access] = server.refresh[refresh] = scope
        server.issued += [access, refresh]
        return self._send(200, {"access_token": access, "refresh_token": refresh, "token_type": "Bearer"})

    def _serve(self, request):
        token = self.headers.get("authorization", "").removeprefix("Bearer ")
        if token not in self.server.access:
            return self._send(401, {}, {"WWW-Authenticate": 'Bearer scope="read"'})
        if request.get("params", {}).get("name") == "admin" and "admin" not in self.server.access[token]:
            return self._send(403, {}, {"WWW-Authenticate": 'Bearer error="insufficient_scope", scope="admin"'})
        about = {"name": "protected", "version": "1"}
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about},
            "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in ("token", "admin")]},
            "tools/call": {"content": [{"type": "text", "text": token}]},
        }.get(request["method"])
        reply = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        return self._send(200 if "id" in request else 202, {"jsonrpc": "2.0", "id": request.get("id"), **reply})

    def _send(self, status, value, headers=None):
        body = json.dumps(value).encode()
        self.send_response(status)
        for name, text in {"Content-Type": "application/json", "Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
