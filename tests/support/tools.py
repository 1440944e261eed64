"""A turn's context for calling host functions directly, with the real policy and a scripted person."""

import inspect
import os

import msgspec
import psutil
import trio

from protocol.paths import Paths
from sessions.policy.policy import Policy
from sessions.policy.rules import Permissions
from sessions.policy.secret_files import SecretFiles
from sessions.secrets import Secrets
from sessions.settings.schema import Settings
from sessions.tools.function import ToolError


def with_rules(allow=(), deny=(), **settings):
    return Settings(permissions=Permissions(allow=tuple(allow), deny=tuple(deny)), **settings)


class TurnOver(Exception):
    """What a context raises once its turn has ended."""


class SeenFiles(dict):
    put = dict.__setitem__


class FakeContext:
    """`answers` are used in order, by approvals (`allow_once`, `allow_always`, `deny`) and questions alike.

    An answer may be a function, sync or async, which is called while the request is open and returns the answer.
    With none left, an approval is denied. The home folder is `home` beside the workspace, and is not created.
    As in a real turn, events are redacted, and after `end` every method raises.
    """

    def __init__(self, workspace, mode="ask", settings=None, answers=(), environ=None, secrets=None):
        self.session_id, self.turn_id = "test-session", "turn_" + os.urandom(8).hex()
        self.unkept_files = []
        self.workspace = os.path.realpath(workspace)
        self.project = self.workspace
        self.writable = ()
        self.umask = self.editor = None
        self.seen = SeenFiles()
        self.replayed = False
        self.reminders = []
        self.extensions_ms = []
        self.waits = []  # (on, until, job)
        home = os.path.join(os.path.dirname(self.workspace), "home")
        self.environ = {"PATH": os.environ["PATH"], "HOME": home, **(environ or {})}
        self.settings = settings or Settings()
        self.grants = []
        self.policy = Policy(self.settings.permissions, mode, self.workspace, Paths(self.environ), self.grants)
        self.answers = list(answers)
        self.events = []
        self.approvals = []  # (action, decision)
        self.questions = []  # (question, choices)
        self.tasks = []  # (prompt, mode)
        self.syncs = 0
        self.secrets = secrets or Secrets()
        self._ended = False

    def end(self):
        self._ended = True

    def _check_fence(self):
        if self._ended:
            raise TurnOver

    def emit(self, event):
        self._check_fence()
        encoded = msgspec.json.encode(event)
        if self.secrets.in_json(encoded):
            event = msgspec.json.decode(self.redact(encoded.decode()), type=type(event))
        self.events.append(event)

    async def earlier_contents(self, path):
        return []

    def action_id(self):
        return "act_" + os.urandom(8).hex()

    def remind(self, text):
        self._check_fence()
        self.reminders.append(text)

    def extend_clock(self, ms):
        self.extensions_ms.append(ms)

    async def wait(self, on, until=None, job=None):
        self._check_fence()
        self.waits.append((on, until, job))

    def redact(self, text):
        self._check_fence()
        return self.secrets.redact(text)

    async def learn_secrets(self, naming="", cwd=None):
        files = SecretFiles(self.secrets)
        await files.look([self.workspace], naming, cwd or self.workspace, self.environ["HOME"])
        return files.holders

    async def approve(self, action, decision):
        self._check_fence()
        self.approvals.append((action, decision))
        answer = await self._next_answer() if self.answers else "deny"
        if answer == "allow_always":
            self.grants.extend(decision.rules)
        elif answer != "allow_once":
            raise ToolError("denied: the user refused")

    async def ask(self, question, choices):
        self._check_fence()
        self.questions.append((question, list(choices)))
        return await self._next_answer()

    async def before_side_effect(self, action=None, unsaved=None):
        await trio.lowlevel.checkpoint()
        self._check_fence()
        self.syncs += 1

    async def after_side_effect(self, action):
        pass

    async def merge_task(self, task):
        self._check_fence()
        return []

    async def run_task(self, prompt, mode, model=None, worktree=False):
        self._check_fence()
        self.tasks.append((prompt, mode))
        self.task_model = model
        return f"report on: {prompt}"

    async def _next_answer(self):
        answer = self.answers.pop(0)
        await trio.lowlevel.checkpoint()
        if callable(answer):
            answer = answer()
        return await answer if inspect.isawaitable(answer) else answer


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def eventually(condition):
    """Wait for something that another process does, and return it."""
    with trio.fail_after(30):
        while not (result := condition()):
            await trio.sleep(0.01)
    return result


async def pid_in(path):
    return int(await eventually(lambda: path.exists() and path.read_text().strip()))
