"""Drive a real llama.cpp server through a streamed tool call on each wire API, with turnd's router.

The first run installs llama.cpp from conda-forge with micromamba, and downloads a 135M-parameter model from
huggingface.co, both into FOLDER. A model that small shows that the wire formats work, and nothing more.
"""

import argparse
import contextlib
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import trio

from protocol.events import ProviderRetry, ToolCall
from sessions.providers.messages import (
    AssistantMessage,
    Message,
    ProviderError,
    Request,
    Tool,
    ToolResult,
    UserMessage,
)
from sessions.providers.router import APIS, Router
from sessions.providers.transport import Transport
from sessions.secrets import Secrets
from sessions.settings.schema import ProviderSettings, Settings

HERE = Path(__file__).parent
CONVERTER_NEEDS = ["gguf", "huggingface_hub", "ml_dtypes", "safetensors"]
START_SECONDS = 120
SYSTEM = "Work out every sum with the js function."
JS = Tool("js", "Run JavaScript", {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]})


def install(folder: Path) -> tuple[Path, Path]:
    """The server's executable and the model's file, each made unless it is there."""
    server, model = folder / "server/bin/llama-server", folder / "model.gguf"
    folder.mkdir(parents=True, exist_ok=True)
    if not server.exists():
        if not shutil.which("micromamba"):
            sys.exit("micromamba is needed to install llama.cpp, and is not on PATH.")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(folder / "server")]
        subprocess.run([*create, "--channel", "conda-forge", "llama.cpp=*=cpu*"], check=True)
    if not model.exists():
        with tempfile.TemporaryDirectory(dir=folder) as environment:
            python = f"{environment}/bin/python"
            subprocess.run([sys.executable, "-m", "venv", environment], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *CONVERTER_NEEDS], check=True)
            subprocess.run([python, HERE / "make_model.py", model], check=True)
    return server, model


@contextlib.contextmanager
def serving(server: Path, model: Path, log: Path) -> Iterator[str]:
    """Run the server on one thread, and yield its base URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [str(server), "--model", str(model), "--host", "127.0.0.1", "--port", str(port), "--offline"]
    command += ["--threads", "1", "--parallel", "1", "--ctx-size", "2048", "--temp", "0"]
    command += ["--jinja", "--chat-template-file", str(HERE / "template.jinja")]
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + START_SECONDS
            while not is_healthy(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"llama-server did not start: see {log}")
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def is_healthy(port: int) -> bool:
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        direct.open(f"http://127.0.0.1:{port}/health", timeout=5).close()
    except OSError:
        return False
    return True


class Pieces(list[str]):
    """Listens to a reply."""

    def text(self, text: str) -> None:
        self.append(text)

    def thought(self, text: str) -> None:
        print(f"  thought: {text!r}")

    def retry(self, event: ProviderRetry) -> None:
        print(f"  retry: {event.reason}")


def examples() -> Iterator[Message]:
    """The model was never trained to call tools, but it can follow a pattern."""
    for a, b in [(2, 3), (9, 4), (5, 5)]:
        call = ToolCall(f"example{a}", "js", json.dumps({"code": f"{a}*{b}"}))
        yield UserMessage((f"What is {a} times {b}?",))
        yield AssistantMessage("", calls=(call,))
        yield ToolResult(call.id, str(a * b))
        yield AssistantMessage(f"The answer is {a * b}.")


async def check(router: Router, api: str) -> bool:
    model, messages = f"{api}/smollm2", [*examples(), UserMessage(("What is 6 times 7?",))]
    reply = await router.complete(model, Request(SYSTEM, messages, (JS,)), pieces := Pieces())
    if [call.name for call in reply.calls] != ["js"] or "code" not in json.loads(reply.calls[0].arguments):
        print(f"FAILED {api}: expected one js call, got {reply.calls} and {''.join(pieces)!r}")
        return False
    (call,) = reply.calls
    messages += [AssistantMessage("".join(pieces), "", (call,), model, reply.native), ToolResult(call.id, "42")]
    reply = await router.complete(model, Request(SYSTEM, messages, (JS,)), pieces := Pieces())
    passed = "42" in "".join(pieces) and reply.tokens is not None
    print(
        f"{'ok' if passed else 'FAILED'} {api}: js({call.arguments}), "
        f"then {''.join(pieces)!r} in {len(pieces)} pieces, {reply.tokens}"
    )
    return passed


async def check_all(url: str) -> bool:
    providers = {api: ProviderSettings(api, url, context_window=2048, max_output_tokens=60) for api in APIS}
    passed = True
    async with trio.open_nursery() as nursery:
        router = Router(Transport(nursery, Secrets(), lambda name: None), Settings(providers=providers), {}, "/")
        for api in providers:
            try:
                passed &= await check(router, api)
            except ProviderError as error:
                print(f"FAILED {error}")
                passed = False
        nursery.cancel_scope.cancel()
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="where the server and the model are kept")
    folder = parser.parse_args().folder.resolve()
    with serving(*install(folder), folder / "server.log") as url:
        return 0 if trio.run(check_all, url) else 1


if __name__ == "__main__":
    sys.exit(main())
