import json
import random

import pytest
import trio
import trio.testing

from protocol import errors
from protocol.peer import MAX_IN_FLIGHT, MAX_NESTING, Peer, method_table
from protocol.turnstile import Turnstile


async def subtract(context, params):
    return params[0] - params[1] if isinstance(params, list) else params["minuend"] - params["subtrahend"]


async def total(context, params):
    return sum(params)


async def get_data(context, params):
    return ["hello", 5]


async def record(context, params):
    context.append(params)
    await trio.lowlevel.checkpoint()


async def pause(context, params):
    await trio.sleep(params[0])


async def explode(context, params):
    raise ValueError("a private detail")


METHODS = method_table(
    {"subtract": subtract, "sum": total, "get_data": get_data, "pause": pause, "explode": explode}
    | dict.fromkeys(("update", "notify_hello", "notify_sum"), record)
)


async def exchange(sent, context=None):
    """All that a peer answers to these bytes."""
    ours, theirs = trio.testing.memory_stream_pair()
    await ours.send_all(sent.encode() if isinstance(sent, str) else sent)
    await ours.send_eof()
    async with trio.open_nursery() as nursery:
        await Peer(METHODS, nursery).serve(theirs, [] if context is None else context, lambda: False)
    await theirs.aclose()
    return [json.loads(line) for line in b"".join([data async for data in ours]).splitlines()]


def gist(answer):
    if isinstance(answer, list):
        return sorted(map(gist, answer), key=repr)
    assert answer.keys() in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
    assert answer["jsonrpc"] == "2.0"
    return answer["id"], answer["result"] if "result" in answer else ("error", answer["error"]["code"])


def request(method, params=None, **rest):
    return json.dumps({"jsonrpc": "2.0", "method": method, **({} if params is None else {"params": params}), **rest})


PARSE, INVALID, UNKNOWN = ("error", -32700), ("error", -32600), ("error", -32601)
MIXED_BATCH = [
    request("sum", [1, 2, 4], id="1"),
    request("notify_hello", [7]),
    request("subtract", [42, 23], id="2"),
    '{"foo": "boo"}',
    request("foo.get", {"name": "myself"}, id="5"),
    request("get_data", id="9"),
]
SPECIFICATION = [
    (request("subtract", [42, 23], id=1), [(1, 19)]),
    (request("subtract", [23, 42], id=2), [(2, -19)]),
    (request("subtract", {"subtrahend": 23, "minuend": 42}, id=3), [(3, 19)]),
    (request("subtract", {"minuend": 42, "subtrahend": 23}, id=4), [(4, 19)]),
    (request("update", [1, 2, 3, 4, 5]), []),
    (request("foobar"), []),
    (request("foobar", id="1"), [("1", UNKNOWN)]),
    ('{"jsonrpc": "2.0", "method": "foobar, "params": "bar", "baz]', [(None, PARSE)]),
    (request(1, "bar"), [(None, INVALID)]),
    (f'[{request("sum", [1, 2, 4], id="1")}, {{"jsonrpc": "2.0", "method"]', [(None, PARSE)]),
    ("[]", [(None, INVALID)]),
    ("[1]", [[(None, INVALID)]]),
    ("[1,2,3]", [[(None, INVALID)] * 3]),
    (f"[{','.join(MIXED_BATCH)}]", [[("1", 7), ("2", 19), ("5", UNKNOWN), ("9", ["hello", 5]), (None, INVALID)]]),
    (f"[{request('notify_sum', [1, 2, 4])}, {request('notify_hello', [7])}]", []),
]


@pytest.mark.parametrize(("sent", "expected"), SPECIFICATION)
async def test_the_examples_of_the_specification(sent, expected):
    assert [gist(answer) for answer in await exchange(sent + "\n")] == expected


@pytest.mark.parametrize(
    ("bad", "expected"),
    [
        (b"garbage", (None, PARSE)),
        (b'{"jsonrpc":"2.0","method":"\xff\xfe","id":1}', (None, PARSE)),
        (b'{"jsonrpc":"2.0","method":"\\ud83d","id":1}', (1, UNKNOWN)),
        (b'{"jsonrpc":"2.0","meth', (None, PARSE)),
        (b'{"jsonrpc":"1.0","method":"sum","id":7}', (7, INVALID)),
        (b'{"jsonrpc":"2.0","method":"sum","id":{}}', (None, INVALID)),
        (b'{"jsonrpc":"2.0","method":"sum","id":true}', (None, INVALID)),
        (b"null", (None, INVALID)),
        pytest.param(b"[" * (MAX_NESTING + 1) + b"]" * (MAX_NESTING + 1), (None, INVALID), id="nested"),
        pytest.param(b"[" * 100_000, (None, INVALID), id="bottomless"),
        pytest.param(b" " * (33 << 20), (None, INVALID), id="huge"),
    ],
)
async def test_bad_input_gets_an_error_and_the_next_request_works(bad, expected):
    answers = await exchange(bad + b"\n" + request("sum", [1], id=9).encode())
    assert [gist(answer) for answer in answers] == [expected, (9, 1)]


async def test_requests_run_concurrently(autojump_clock):
    answers = await exchange(f"{request('pause', [60], id=1)}\n{request('pause', [1], id=2)}\n")
    assert [answer["id"] for answer in answers] == [2, 1]


async def test_requests_start_in_the_order_they_came():
    started = []
    await exchange("".join(request("update", [number]) + "\n" for number in range(500)), started)
    assert started == [[number] for number in range(500)]


async def test_requests_past_the_limit_are_refused_but_notifications_get_through(autojump_clock):
    started = []
    flood = "".join(request("pause", [60], id=number) + "\n" for number in range(MAX_IN_FLIGHT + 1))
    answers = await exchange(flood + request("update", ["cancel"]), started)
    assert gist(answers[0]) == (MAX_IN_FLIGHT, ("error", errors.LIMIT_EXCEEDED))
    assert len(answers) == MAX_IN_FLIGHT + 1
    assert started == [["cancel"]]


async def test_an_exception_is_not_put_on_the_wire():
    [answer] = await exchange(request("explode", id=1))
    assert answer["error"]["code"] == errors.INTERNAL_ERROR
    assert "private" not in json.dumps(answer)


async def test_a_request_that_waits_at_its_turnstile_is_not_overtaken(nursery):
    started = []

    async def note(context, params):
        started.append(params[0])

    ours, theirs = trio.testing.memory_stream_pair()
    peer = Peer(method_table({"slow": note, "quick": note}), nursery, {"slow": Turnstile(1)})
    lines = [request("quick" if number % 3 == 2 else "slow", [number], id=number) for number in range(30)]
    await ours.send_all("\n".join(lines).encode())
    await ours.send_eof()
    await peer.serve(theirs, None, lambda: False)
    assert started == list(range(30))


async def test_answers_of_any_size_arrive_whole_and_in_order_through_a_socket_that_fills_up(nursery):
    async def repeat(_context, params):
        return "x" * params[0]

    ours, theirs = map(trio.SocketStream, trio.socket.socketpair())
    theirs.setsockopt(trio.socket.SOL_SOCKET, trio.socket.SO_SNDBUF, 4096)
    dice, received = random.Random(1), bytearray()
    sizes = [dice.choice([1, 3_000, 20_000, 400_000]) for _ in range(60)]
    async with ours, theirs, trio.open_nursery() as serving:
        serving.start_soon(Peer(method_table({"repeat": repeat}), nursery).serve, theirs, None, lambda: False)
        for number, size in enumerate(sizes):
            await ours.send_all(request("repeat", [size], id=number).encode() + b"\n")
            if dice.random() < 0.7:
                received += await ours.receive_some(dice.choice([10, 100_000]))
        await ours.send_eof()
        while len(received) < sum(sizes) or received.count(b"\n") < len(sizes):
            received += await ours.receive_some(1 << 20)
    assert [len(json.loads(line)["result"]) for line in received.splitlines()] == sizes
