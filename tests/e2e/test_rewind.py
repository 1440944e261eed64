import json

import pytest

from tests.e2e.test_undo import succeed
from tests.support.client import Refused
from tests.support.provider import Js, Say
from tests.support.trees import picture


class Story:
    """Each turn tells the model a word, adds it to a variable, and writes a file of that name."""

    def __init__(self, turnd, *words):
        self.turnd, self.client = turnd, turnd.connect()
        self.session = self.client.session()
        self.tell(self.session, *words)

    def tell(self, session, *words):
        for word in words:
            code = f"(globalThis.words ??= []).push('{word}'); await sh('touch {word}')"
            self.turnd.provider.script(Js(code), Say("done"))
            assert self.client.ask(session, word, mode="yolo").status == "completed"

    def state(self, session):
        """The words in the conversation, in the variable and in the workspace. A fork is asked, to add no turn."""
        fork = self.client.call("_turnd/fork", sessionId=session)["sessionId"]
        self.client.call("_turnd/attach", sessionId=fork)
        self.client.ask(fork, "?")
        said = [text.split()[0] for text in self.turnd.provider.requests[-1].user_texts]
        kept = self.client.eval(fork, "(globalThis.words ?? []).join('')")
        assert not kept.notices
        return (
            "".join(word for word in said if word.isalpha()),
            kept.output,
            "".join(sorted(picture(self.turnd.workspace))),
        )

    def rewind(self, to, **options):
        return self.client.call("_turnd/rewind", sessionId=self.session, to=to, **options)


def test_a_rewind_restores_files_conversation_and_variables_each_or_all(turnd):
    story = Story(turnd, "a", "b", "c", "d")
    session, logged = story.session, list(story.client.events)
    assert story.rewind(4)["prompt"] == "d" and story.state(session) == ("abc", "abc", "abc")
    story.tell(session, "e")
    assert story.state(session) == ("abce", "abce", "abce")
    story.rewind(4, only="files")
    assert story.state(session) == ("abce", "abce", "abc")
    assert "undid" in json.dumps(turnd.provider.requests[-1].body["messages"])
    story.rewind(3, only="chat")
    assert story.state(session) == ("ab", "ab", "abc")
    assert [turn["summary"] for turn in story.client.call("_turnd/turns", sessionId=session)["turns"]] == ["a", "b"]
    with pytest.raises(Refused, match="there is no turn 3"):
        story.rewind(3)

    (turnd.workspace / "b").write_text("the user's")
    with pytest.raises(Refused, match="conflict"):
        story.rewind(2)
    assert story.state(session) == ("ab", "ab", "abc")
    story.rewind(2, force=True)

    turnd.kill()
    story.client = turnd.start().rejoin(session)
    assert story.state(session) == ("a", "a", "a")
    assert story.client.events[: len(logged)] == logged
    story.rewind(1)
    assert story.state(session) == ("", "", "")


def test_a_fork_or_a_rewind_goes_back_past_a_compaction(turnd, provider):
    story = Story(turnd, "a", "b")
    provider.script(Say("A summary."))
    assert story.client.ask(story.session, "/compact").of("compacted")
    story.tell(story.session, "c")

    fork = succeed(turnd, "sessions", "fork", story.session, "--at", "2").strip()
    assert story.state(fork) == ("a", "a", "abc")
    story.client.call("_turnd/attach", sessionId=fork)
    story.tell(fork, "x")
    assert story.state(fork) == ("ax", "ax", "abcx") and story.state(story.session)[1] == "abc"

    succeed(turnd, "rewind", "-s", story.session, "--to", "2")
    assert story.state(story.session) == ("a", "a", "ax")
    assert "A summary." not in json.dumps(provider.requests[-1].body["messages"])
