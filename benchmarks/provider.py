"""A provider that costs next to nothing however long the history is, since it only looks at the request's end.

The newest prompt steers it: `SAY 100 20` streams 100 deltas 20 ms apart, and `RUN <hex of JSON>` calls a tool.
It prints its port, then serves until its standard input closes.
"""

import asyncio
import json
import re
import sys
import uuid

DIRECTIVE = re.compile(rb"SAY (\d+) (\d+)|RUN ([0-9a-f]+)|\"tool_call_id\"")
HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"


def event(delta, finish=None):
    data = b"data: %b\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}).encode()
    if finish:
        data += b"data: [DONE]\n\n"
    return b"%x\r\n%b\r\n" % (len(data), data) + (b"0\r\n\r\n" if finish else b"")


async def reply(body, writer):
    count, gap_ms, call = DIRECTIVE.findall(body[-80_000:])[-1]
    if call:
        name, arguments = json.loads(bytes.fromhex(call.decode()))
        function = {"name": name, "arguments": json.dumps(arguments)}
        writer.write(HEAD + event({"tool_calls": [{"index": 0, "id": uuid.uuid4().hex, "function": function}]}, "stop"))
        return
    pending, gap, loop = [HEAD], int(gap_ms or 0) / 1000, asyncio.get_running_loop()
    began = loop.time()
    for number in range(int(count or 1)):
        pending.append(event({"content": f"w{number} "}))
        if gap:
            writer.write(b"".join(pending))
            pending.clear()
            await asyncio.sleep(began + gap * (number + 1) - loop.time())
    writer.write(b"".join(pending) + event({}, "stop"))


async def serve(reader, writer):
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await reply(await reader.readexactly(int(re.search(rb"(?i)content-length: *(\d+)", head)[1])), writer)
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=2048, limit=1 << 20)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
