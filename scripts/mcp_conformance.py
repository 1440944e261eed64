"""Runs the client scenarios of the MCP conformance suite against turnd's daemon and CLI. Needs Node 22.

    npm install --prefix /tmp/suite @modelcontextprotocol/conformance@0.2.0-alpha.12
    python scripts/mcp_conformance.py /tmp/suite/node_modules/@modelcontextprotocol/conformance [WORD...]

With words, it runs the scenarios whose names hold one. For each scenario the suite runs this file again as its
client, with a server's URL. That plays the user: it adds the server, calls its tools, answers their questions, and
logs in when turnd says to.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from collections import Counter
from pathlib import Path

import tomlkit

HERE = Path(__file__).resolve()
TURND = str(Path(sys.executable).with_name("turnd"))
MOST_LOGINS = 3
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))

# Calls every tool and reads every resource. A failure is no reason to stop, unless a login would mend it.
CELL = """
const attempt = (call) => call.catch((error) => {
  if (/mcp login/.test(error.message)) throw error;
  console.log(error);
});
const tools = await mcp.s["tools/list"]();
const sample = ({ properties = {} }) => Object.fromEntries(Object.entries(properties).map(([name, { type }]) => [
  name, name === "schema" ? tools[0].inputSchema : { number: 2, integer: 2, boolean: true, string: "text" }[type],
]));
for (const call of given ?? tools.map(({ name, inputSchema }) => ({ name, arguments: sample(inputSchema) }))) {
  console.log(await attempt(mcp.s[call.name](call.arguments)));
}
for (const { uri } of (await attempt(mcp.s["resources/list"]())) ?? []) await attempt(mcp.s["resources/read"]({ uri }));
"""


def oauth_settings(scenario: str, context: dict, url: str, home: Path) -> dict:
    """What an administrator would have given the user."""
    if scenario.endswith("cimd"):
        return {"client_metadata_url": "https://conformance-test.local/client-metadata.json"}  # an id, never fetched
    if "client_id" not in context:
        return {}
    metadata = url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
    issuer = context.get("issuer") or json.load(DIRECT.open(metadata))["authorization_servers"][0]
    settings = {"client_id": context["client_id"], "issuer": issuer}
    if "client_secret" in context:
        os.environ["CLIENT_SECRET"] = context["client_secret"]
        settings["client_secret_env"] = "CLIENT_SECRET"
    if "client-credentials" in scenario:
        settings["grant"] = "client_credentials"
    if "private_key_pem" in context:
        (home / "key.pem").write_text(context["private_key_pem"])
        settings["private_key_file"] = str(home / "key.pem")
    if "valid_jwt" in context:
        (home / "assertion").write_text(context["valid_jwt"])
        settings |= {"grant": "jwt_bearer", "assertion_file": str(home / "assertion")}
    return settings


def evaluate(code: str) -> str | None:
    """Run a cell, taking the first choice of each question. Returns its error."""
    command = [TURND, "eval", "-s", "suite", "--mode", "yolo", "--detach", code]
    subprocess.run(command, check=True)
    with subprocess.Popen([TURND, "attach", "suite", "--json"], stdout=subprocess.PIPE, text=True) as turn:
        for line in turn.stdout:
            print(line, end="")
            event = json.loads(line)
            if event["type"] == "request.opened":
                subprocess.run([TURND, "answer", "-s", "suite", event["choices"][0]], check=True)
            elif event["type"] == "turn.ended":
                return event.get("error", {}).get("message")
    return "the turn did not end"


def be_the_client(url: str) -> int:
    scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        (home / "turnd").mkdir()
        (home / "work").mkdir()
        os.chdir(home / "work")
        browser = shlex.join([sys.executable, str(HERE), "--browse", "%s"])
        os.environ |= {"HOME": folder, "TURND_HOME": str(home / "turnd"), "BROWSER": browser}
        oauth = oauth_settings(scenario, context, url, home)
        server = {"url": url, "oauth": oauth} if oauth else {"url": url}
        (home / "turnd/config.toml").write_text(tomlkit.dumps({"mcp": {"s": server}}))
        code = f"const given = {json.dumps(context.get('toolCalls'))};{CELL}"
        try:
            for _ in range(MOST_LOGINS):
                error = evaluate(code)
                if not error or "turnd mcp login s" not in error:
                    return int(bool(error))
                if subprocess.run([TURND, "mcp", "login", "s"]).returncode:
                    return 1
            return int(bool(evaluate(code)))
        finally:
            subprocess.run([TURND, "stop"], check=True)


def run_suite(package: Path, words: list[str]) -> int:
    suite = ["node", "--require", str(HERE.with_name("loopback.cjs")), str(package / "dist/index.js")]
    listing = subprocess.run([*suite, "list", "--client"], capture_output=True, text=True, check=True).stdout
    runs = [
        (f"required by {path.stem}", name, ["--spec-version", path.stem])
        for path in sorted(package.glob("requirements/*.yaml"))
        for name in re.findall(r"- (\S+)", re.search(r"(?m)^client:\n((?:  - .*\n)+)", path.read_text())[1])
    ]
    required = {name for _, name, _ in runs}
    runs += [("others", name, []) for name in re.findall(r"- (\S+)", listing) if name not in required]
    passed, tried = Counter(), Counter()
    for group, name, options in runs:
        if words and not any(word in name for word in words):
            continue
        client = ["--command", shlex.join([sys.executable, str(HERE)]), "--timeout", "120000"]
        done = subprocess.run([*suite, "client", *client, "--scenario", name, *options], capture_output=True, text=True)
        kind = f"{group}, {'with' if name.startswith('auth/') else 'without'} authorization"
        if not done.returncode and "Passed: 0/0" in done.stdout + done.stderr:
            print("skip", name, "(the suite found nothing to check)", flush=True)
            continue
        tried[kind] += 1
        passed[kind] += done.returncode == 0
        print("FAIL" if done.returncode else "pass", name, *options[1:], flush=True)
        if done.returncode and words:
            print(done.stdout, done.stderr)
    for kind in sorted(tried):
        print(f"{passed[kind]} of {tried[kind]}: {kind}")
    return int(any(passed[kind] < tried[kind] for kind in tried if kind.startswith("required")))


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--browse", page]:
            DIRECT.open(page).close()  # the suite's authorization servers redirect at once
        case [url] if "MCP_CONFORMANCE_SCENARIO" in os.environ:
            sys.exit(be_the_client(url))
        case [package, *words]:
            sys.exit(run_suite(Path(package), words))
        case _:
            sys.exit(__doc__)
