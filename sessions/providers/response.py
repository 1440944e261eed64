"""An HTTP/1.1 request and its answer, as bytes and without I/O. The parsing is llhttp's."""

from collections.abc import Mapping
from urllib.parse import SplitResult

import httptools
from msgspec import Struct

from sessions.system.outbound import USER_AGENT

MAX_HEADER_BYTES = 256 << 10
HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream",
    "accept-encoding": "identity",
    "user-agent": USER_AGENT,
}


class Post(Struct, frozen=True):
    url: str  # a provider's base_url
    path: str
    headers: dict[str, str]  # in lower case, and each checked to be one line of ASCII
    body: bytes
    environ: Mapping[str, str]  # for its proxy and certificate variables
    method: str = "POST"

    def head(self, url: SplitResult, for_proxy: list[tuple[bytes, bytes]] | None) -> bytes:
        origin = "" if for_proxy is None else f"{url.scheme}://{url.netloc}"
        target = f"{origin}{url.path.rstrip('/')}{self.path}" + (f"?{url.query}" if url.query else "")
        headers = {"host": url.netloc, **HEADERS, **self.headers, "content-length": str(len(self.body))}
        headers.update((name.decode(), value.decode()) for name, value in for_proxy or ())
        lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
        return f"{self.method} {target} HTTP/1.1\r\n{lines}\r\n".encode()


class BadResponse(Exception):
    pass


class NotHttp(BadResponse):
    pass


class Response:
    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.chunks: list[bytes] = []  # of the body; the reader clears it
        self.is_whole = False
        self.keeps_alive = False
        self._bodiless = 0  # bytes since the last of the body
        self.on_body = self.chunks.append
        self._parser = httptools.HttpResponseParser(self)
        self._parser.set_dangerous_leniencies(lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True)

    def feed(self, data: bytes | None) -> None:
        """None is the end of the connection."""
        if data is None:
            if not self.status:
                raise BadResponse("it was closed without an answer")
            if b"content-length" in self.headers or b"transfer-encoding" in self.headers:
                raise BadResponse("it was closed in the middle of the answer")
            self.is_whole = True
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.keeps_alive = False
            if not self.is_whole:
                raise NotHttp(f"the answer is not valid HTTP ({error})") from None
        self._bodiless = 0 if self.chunks else self._bodiless + len(data)
        if self._bodiless > MAX_HEADER_BYTES:
            raise BadResponse(f"the answer's headers are larger than {MAX_HEADER_BYTES >> 10} KiB")

    def close(self) -> None:
        del self._parser  # which refers back to this

    def on_message_begin(self) -> None:
        if self.is_whole:
            raise BadResponse("a second answer follows")
        self.headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value.strip()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # a lower one announces another
            self.status = status

    def on_message_complete(self) -> None:
        if self.status:
            self.is_whole, self.keeps_alive = True, self._parser.should_keep_alive()
