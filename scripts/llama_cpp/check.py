"""Run turns of a real daemon against a real llama.cpp or Ollama, on each wire API.

The first run installs the server from conda-forge with micromamba, and downloads a 135M-parameter model from
huggingface.co, both into FOLDER. A model that small shows that the wire formats work, and nothing more. It was never
trained to call tools, but it can follow a pattern, so each session begins with a few scripted turns.
"""

import argparse
import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

from tests.support.daemon import Turnd
from tests.support.provider import APIS, Call, Say, ScriptedProvider

HERE = Path(__file__).parent
CONVERTER_NEEDS = ["gguf", "huggingface_hub", "ml_dtypes", "safetensors"]
PATIENCE_SECONDS = 300
WINDOW = 4096
WORDS = ["apple", "river", "stone", "cloud"]  # the model is asked about the last
# For each tool a prompt, the call that it asks for, and the answer, with {} for a word.
PATTERNS = {
    "read": ("Read {}.txt", {"path": "{}.txt"}, "It says {}."),
    "write": ("Save {}", {"path": "{}.md", "text": "{}"}, "Saved {}."),
    "edit": ("Remove {}", {"path": "{}.txt", "old": "{}", "new": "gone"}, "Removed {}."),
    "sh": ("Echo {}", {"command": "echo {}"}, "It printed {}."),
    "js": ("Count {}", {"code": "'{}'.length"}, "Counted {}."),
}


def install(folder: Path, package: str) -> Path:
    """The folder of the package's programs."""
    if not (folder / package).exists():
        if not shutil.which("micromamba"):
            sys.exit(f"micromamba is needed to install {package}, and is not on PATH.")
        create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(folder / package)]
        subprocess.run([*create, "--channel", "conda-forge", f"{package}=*=cpu*"], check=True)
    return folder / package / "bin"


def convert(folder: Path) -> Path:
    if not (model := folder / "model.gguf").exists():
        with tempfile.TemporaryDirectory(dir=folder) as environment:
            python = f"{environment}/bin/python"
            subprocess.run([sys.executable, "-m", "venv", environment], check=True)
            subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", *CONVERTER_NEEDS], check=True)
            subprocess.run([python, HERE / "make_model.py", model], check=True)
    return model


@contextlib.contextmanager
def serving(folder: Path, package: str) -> Iterator[str]:
    """Run the server on one thread, and yield its base URL."""
    programs, model = install(folder, package), convert(folder)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}/v1", folder / "server.log"
    env = os.environ | {"HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    if package == "ollama":
        command, env["OLLAMA_CONTEXT_LENGTH"] = [programs / "ollama", "serve"], str(WINDOW)
    else:
        command = [programs / "llama-server", "--model", model, "--host", "127.0.0.1", "--port", str(port), "--offline"]
        command += ["--threads", "1", "--parallel", "1", "--ctx-size", str(WINDOW), "--temp", "0"]
        command += ["--jinja", "--chat-template-file", HERE / "template.jinja"]
    with log.open("w") as output, subprocess.Popen(command, env=env, stdout=output, stderr=output) as process:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not answers(f"{url}/models"):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{package} did not start: see {log}")
                time.sleep(0.2)
            if package == "ollama":
                (recipe := folder / "Modelfile").write_text(f"FROM {model}\n{(HERE / 'Modelfile').read_text()}")
                subprocess.run([command[0], "create", "smol", "-f", recipe], env=env, stderr=output, check=True)
            yield url
        finally:
            process.terminate()


def answers(url: str) -> bool:
    try:
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=5).close()
    except OSError:
        return False
    return True


def check_tool(turnd: Turnd, client, api: str, tool: str) -> bool:
    prompt, pattern, answer = PATTERNS[tool]
    session = client.session()
    for word in WORDS:
        (turnd.workspace / f"{word}.txt").write_text(f"{word}\n")
        (turnd.workspace / f"{word}.md").unlink(missing_ok=True)
    for word in WORDS[:-1]:
        arguments = {name: value.format(word) for name, value in pattern.items()}
        turnd.provider.script(Call(tool, arguments), Say(answer.format(word)))
        client.ask(session, prompt.format(word))
    turn = client.ask(session, prompt.format(WORDS[-1]), model=f"real-{api}/smol", maxSteps=2)
    calls = [call for reply in turn.of("reply.ended") for call in reply.get("calls", ())]
    ran = [call["name"] for call in calls] == [tool] and not turn.of("call.ended")[0].get("error")
    windows = {usage["contextWindow"] for usage in turn.of("usage")}
    passed = ran and turn.status == "completed" and WORDS[-1] in turn.text and windows == {WINDOW}
    made = " ".join(f"{call['name']}({call['arguments']})" for call in calls)
    print(f"{'ok' if passed else 'FAILED'} {api}: {made}, then {turn.text!r}, {turn.error or turn.ended['usage']}")
    return passed


def check_overflow(client, api: str) -> bool:
    """Ollama would answer this, from what is left once it has dropped the start."""
    turn = client.ask(client.session(), "word " * 58_000, model=f"real-{api}/smol")
    passed = turn.status == "failed" and turn.error["kind"] == "overflow" and f"{WINDOW:,}" in turn.error["message"]
    print(f"{'ok' if passed else 'FAILED'} {api}: {turn.error}")
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path, help="where the servers and the model are kept")
    parser.add_argument("--server", choices=("llama.cpp", "ollama"), default="llama.cpp")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    with (
        serving(args.folder.resolve(), args.server) as url,
        ScriptedProvider() as scripted,
        contextlib.closing(Turnd(scripted)) as turnd,
    ):
        tables = (
            f'[providers.real-{api}]\napi = "{api}"\nbase_url = "{url}"\nmax_output_tokens = 80\n' for api in APIS
        )
        turnd.configure("".join(tables), top='mode = "yolo"')
        client = turnd.connect()
        client.socket.settimeout(PATIENCE_SECONDS)
        results = [check_tool(turnd, client, api, tool) for tool in PATTERNS for api in APIS]
        results += [check_overflow(client, api) for api in APIS]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
