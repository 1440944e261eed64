"""Matching URLs and hosts against rules, part by part, so that no wildcard reaches from the host into the path."""

import posixpath
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from sessions.policy import rules

DEFAULT_PORTS = {"http": 80, "https": 443}
LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Url(Struct, frozen=True):
    """A URL as its server will understand it."""

    scheme: str
    host: str
    port: int
    target: str  # the path and the query

    @classmethod
    def parse(cls, text: str) -> "Url":
        """Raises ValueError unless `text` is an HTTP URL that every parser reads alike."""
        parts = urlsplit(text)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname or "\\" in parts.netloc:
            raise ValueError("it is not an http or https URL")
        path = unquote(parts.path)
        clean = posixpath.normpath("/" + path.lstrip("/"))
        if path.endswith("/") and clean != "/":
            clean += "/"
        host = parts.hostname.rstrip(".").encode("idna").decode()
        return cls(
            parts.scheme,
            f"[{host}]" if ":" in host else host,
            parts.port or DEFAULT_PORTS[parts.scheme],
            clean + ("?" + unquote(parts.query) if parts.query else ""),
        )

    @property
    def origin(self) -> str:
        port = "" if self.port == DEFAULT_PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{self.host}{port}"

    def matches(self, pattern: str) -> bool:
        """A pattern without a path covers its whole site."""
        scheme, _, rest = pattern.partition("://")
        authority, slash, target = rest.partition("/")
        spellings = (f"{self.host}:{self.port}", self.origin.partition("://")[2])
        return (
            rules.matches(scheme.lower(), self.scheme)
            and any(rules.matches(authority.lower(), spelling) for spelling in spellings)
            and (not slash or rules.matches("/" + unquote(target), self.target))
        )


def fits_host(pattern: str, host: str, port: int) -> bool:
    """Whether a `net` rule covers this connection. The names of the loopback stand for each other."""
    wanted, wanted_port = rules.split_host(pattern)
    return wanted_port in (None, port) and (rules.matches(wanted, host) or (wanted in LOOPBACK and host in LOOPBACK))


def net_rule(host: str, port: int) -> str:
    """The rule for a site, or for one port if that is not the web's or the host is this machine."""
    if host in LOOPBACK:
        return f"net(localhost:{port})"
    shown = f"[{host}]" if ":" in host else host
    return f"net({shown})" if port in DEFAULT_PORTS.values() else f"net({shown}:{port})"
