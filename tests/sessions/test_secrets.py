import base64
import itertools
import json
import random
import re
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sessions.policy import credentials
from sessions.policy.secret_files import SecretFiles
from sessions.secrets import MASK, Secrets, StreamRedactor

KEY = 'sk-a"b-sk-0123'


def knowing(*values):
    secrets = Secrets()
    for value in values:
        secrets.add(value)
    return secrets


def streamed(text, cuts):
    redactor = StreamRedactor(knowing(KEY))
    bounds = [0, *sorted(cuts), len(text) + 100]
    return "".join(redactor.feed(text[a:b]) for a, b in itertools.pairwise(bounds)) + redactor.flush()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([KEY, "s", "sk-", KEY[:-1], " word "])), st.lists(st.integers(0, 100)))
def test_a_secret_is_redacted_however_the_stream_cuts_it(pieces, cuts):
    text = "".join(pieces)
    shown = streamed(text, cuts)
    assert KEY not in shown
    assert shown.count(MASK) == text.count(KEY)
    assert shown.count(" word ") == text.count(" word ")
    assert KEY in text or shown == text


def test_ordinary_words_are_not_held_back():
    assert StreamRedactor(knowing(KEY)).feed("yes") == "yes"


def test_a_secret_is_in_file_json_and_the_longer_of_two_goes_whole():
    secrets = knowing(KEY[:-2], KEY, "ollama", "postgres")
    assert secrets.in_json(b'{"text":"sk-a\\"b-sk-0123"}')
    assert secrets.redact(f"{KEY} ollama postgres") == "[redacted] ollama postgres"


KEY_LINES = textwrap.wrap(base64.b64encode(random.Random(1).randbytes(205)).decode(), 64)
PEM = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *KEY_LINES, "-----END RSA PRIVATE KEY-----\n"])


@pytest.mark.parametrize(
    "shown",
    [
        PEM,
        PEM.replace("\n", "\r\n"),
        json.dumps({"private_key": PEM}),
        json.dumps(json.dumps(PEM.replace("\n", "\r\n"))),
        textwrap.indent(PEM, "+"),
        "".join(f"certs/a.pem:{number}:{line}\n" for number, line in enumerate(PEM.splitlines())),
        PEM[:150],
    ],
    ids=["plain", "crlf", "json", "json in json", "diff", "grep", "head"],
)
def test_a_private_key_is_masked_unmet_and_keeps_its_lines(shown):
    secrets = Secrets()
    masked = secrets.redact(f"before\n{shown}")
    assert not any(line[:12] in masked for line in KEY_LINES)
    assert masked.startswith("before\n") and "BEGIN RSA PRIVATE KEY" in masked
    assert masked.count("\n") == shown.count("\n") + 1
    assert secrets.in_file(shown.encode()) and secrets.in_json(json.dumps(shown).encode())


def test_code_that_mentions_a_key_and_a_certificate_are_left_alone():
    code = 'if text.startswith("-----BEGIN PRIVATE KEY-----"):\n    return load_private_key(text)\n'
    for text in (code, PEM.replace("RSA PRIVATE KEY", "CERTIFICATE"), "a\n-----\nb ----"):
        assert Secrets().redact(text) == streamed(text, range(len(text))) == text


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(0, len(PEM) + 12)))
def test_a_private_key_is_masked_however_the_stream_cuts_it(cuts):
    text = f"here: {PEM} done"
    assert streamed(text, cuts) == Secrets().redact(text)


@pytest.mark.parametrize("cut", range(4, len(KEY) - 3))
def test_a_cut_through_a_secret_leaves_no_half(cut):
    assert knowing(KEY).mend_cut("a " + KEY[:cut], KEY[cut:] + " b") == (f"a {MASK}", f"{MASK} b")


DOTENV = """\
API_KEY=«k3y-0123456789»
export DB_PASSWORD="«two words 1»" # comment
  stripeSecret = '«café-9876543210»'
# OLD_TOKEN=«old-0123456789»
SHORT_PASS=«hunter2»
PIN_SECRET=«12345678»
PAYMENTS=«sk_live_0123456789abcdefgh»
DATABASE_URL=postgres://app:«p%40ss-w0rd»@db/app?sslmode=require
CACHE_URL=redis://:«pw12»@cache
LOCAL_URL=postgres://postgres:postgres@localhost/app
NODE_ENV=development
POSTGRES_PASSWORD=postgres
SESSION_SECRET=development
TOKEN_TTL=86400000
KEY_FILE=certs/server-1.pem
GOOGLE_APPLICATION_CREDENTIALS=/etc/app/account.json
OTHER_KEY=your-key-here
GIT_AUTHOR_NAME=Some-One-1
TOKENIZERS_CACHE=models-v2-cache
"""


@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n"), ("", "  \n")])
async def test_a_dotenv_file_shows_its_names_and_plain_values_but_no_credential(tmp_path, start, line_end):
    marked = start + DOTENV.replace("\n", line_end)
    (tmp_path / ".env").write_bytes((text := marked.replace("«", "").replace("»", "")).encode())
    await SecretFiles(secrets := Secrets()).look([str(tmp_path)])
    assert secrets.redact(text) == re.sub("«.*?»", MASK, marked)
    assert secrets.redact("hunter2 12345678 p@ss-w0rd") == f"hunter2 12345678 {MASK}"


def test_credentials_in_an_environment_are_known_by_name_or_as_a_urls_password():
    environ = {"GITHUB_TOKEN": "t0ken-0123", "PGPASSWORD": "pg-0123456", "HTTPS_PROXY": "http://me:pr0xy-pass@a"}
    environ |= {
        "PWD": "/a/b-0123456",
        "SSH_AUTH_SOCK": "@agent-012345",
        "XAUTHORITY": "x-0123456",
        "KEYMAP": "de-latin1",
    }
    assert [each.value for each in credentials.in_variables(environ)] == ["t0ken-0123", "pg-0123456", "pr0xy-pass"]


async def test_files_are_learnt_when_they_appear_change_or_are_named(tmp_path):
    (work := tmp_path / "work").mkdir()
    files = SecretFiles(secrets := Secrets())
    await files.look([str(work)])
    (work / ".env").write_text("API_KEY=on-top-0001")
    await files.look([str(work)])
    assert secrets.in_text("on-top-0001")
    (work / "a/b").mkdir(parents=True)
    for number in range(3):  # all within one tick of the clock, and of one size
        (work / "a/b/.env.local").write_text(f"API_KEY=value-000{number}")
        await files.look([str(work)])
        assert secrets.in_text(f"value-000{number}")
    (work / ".env.example").write_text("API_KEY=an-example-1")
    (work / "deploy").write_text(PEM)
    (tmp_path / ".env").write_text("API_KEY=next-door-1")
    await files.look([str(work)], "tail -3 deploy; cat .env.example ../.env", str(work))
    assert (
        secrets.redact(f"{KEY_LINES[2]} {KEY_LINES[-1]} an-example-1 next-door-1")
        == f"{MASK} {MASK} an-example-1 {MASK}"
    )


@pytest.mark.parametrize(
    "value", ["https://{}@host/simple", "https://{}:@host/simple", "Server=db;User Id=u;Password={};Pooling=on"]
)
def test_a_token_inside_a_value_is_learnt_and_taken_out(value):
    token = "ab12cd34ef56gh"
    (secrets := Secrets()).learn(credentials.in_variables({"PLACE": value.format(token)}))
    assert secrets.redact(token) == "[redacted]" and token not in credentials.without_credentials(value.format(token))
    for plain in ("ssh://git@host/x", "https://firstname-surname@host/x", "rs=0:di=01;34:ln=01;36"):
        assert credentials.without_credentials(plain) == plain
