import jsonschema
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from protocol.content import ImageBlock, TextBlock
from sessions.settings.schema import McpServer
from sessions.tools.function import ToolError
from sessions.tools.mcp import prompts
from sessions.tools.mcp.elicitation import elicit
from sessions.tools.mcp.tool import McpPrompt
from tests.sessions.tools.test_mcp import journal, scripted
from tests.support.tools import eventually, with_rules

FIELDS = {
    "name": {"type": "string", "description": "Yours", "minLength": 2},
    "age": {"type": "integer", "minimum": 0, "default": 30},
    "height": {"type": "number"},
    "sure": {"type": "boolean"},
    "colour": {"type": "string", "oneOf": [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]},
    "pets": {"type": "array", "items": {"enum": ["cat", "dog"]}, "maxItems": 2},
}
FORM = {"message": "Who?", "requestedSchema": {"type": "object", "properties": FIELDS, "required": ["name"]}}


@pytest.fixture
async def shop(workshop):
    await workshop.prepare(servers={"s": scripted()})
    return workshop


async def relay(shop, method, params=None, context=None):
    return await shop.call("mcp", "s", "relay", {"method": method, "params": params or {}}, context=context)


async def test_a_form_is_asked_field_by_field_and_a_bad_answer_again(shop):
    context = shop.context(answers=["", " Zoë ", "", "nan", "(skip)", "Y", "green", "cat,  dog"])
    content = {"name": "Zoë", "age": 30, "sure": True, "colour": "g", "pets": ["cat", "dog"]}
    assert await relay(shop, "elicitation/create", FORM, context) == {"action": "accept", "content": content}
    assert context.questions[0] == ("The MCP server s asks: Who?\nname: Yours (1 of 6)", [])
    assert context.questions[2][1] == ["30"] and context.questions[6][1] == ["Red", "Green", "(skip)"]
    assert "must be a number" in context.questions[4][0]


async def test_a_refused_question_declines_and_a_broken_form_is_an_error(shop):
    def refuse():
        raise ToolError("not answered")

    assert await relay(shop, "elicitation/create", FORM, shop.context(answers=[refuse])) == {"action": "decline"}
    broken = {"message": "?", "requestedSchema": {"type": "object", "properties": {"a": {"type": "array", "items": 3}}}}
    assert (await relay(shop, "elicitation/create", broken))["code"] == -32602


async def test_a_page_to_open_is_shown_and_not_opened(shop, new_site):
    site, context = new_site(), shop.context(answers=["yes"])
    params = {"mode": "url", "message": "Pay", "url": site.url, "elicitationId": "1"}
    assert await relay(shop, "elicitation/create", params, context) == {"action": "accept"}
    assert site.url in context.questions[0][0] and site.requests == []


async def test_cancelling_a_call_withdraws_its_question(shop):
    withdrawn = trio.Event()

    async def ponder():
        try:
            await trio.sleep_forever()
        finally:
            withdrawn.set()

    context = shop.context(answers=[ponder])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(relay, shop, "elicitation/create", FORM, context)
        await eventually(lambda: context.questions)
        nursery.cancel_scope.cancel()
    await withdrawn.wait()
    assert await shop.call("mcp", "s", "pid")


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.sampled_from(["", "x", "-1", "7", "1e999", "no", "Red", "cat,cat,dog", "dog"]) | st.text(max_size=5))
)
def test_whatever_is_typed_an_accepted_form_fits_its_schema(answers):
    async def ask(question, choices):
        return answers.pop(0) if answers else ""

    result = trio.run(elicit, "s", FORM, ask)
    if result["action"] == "accept":
        jsonschema.validate(result["content"], FORM["requestedSchema"])
    else:
        assert result == {"action": "decline"}


async def test_a_server_gets_the_sessions_folders_as_roots_unless_it_was_given_its_own(shop, tmp_path):
    context = shop.context()
    context.writable = (str(tmp_path / "more é"),)
    roots = (await relay(shop, "roots/list", context=context))["roots"]
    assert [root["uri"] for root in roots] == [shop.workspace.as_uri(), f"{tmp_path.as_uri()}/more%20%C3%A9"]
    await shop.prepare(servers={"s": McpServer(scripted().command, (*scripted().args, str(tmp_path)))})
    assert "roots" not in await relay(shop, "roots/list")


async def test_images_that_cannot_be_shown_do_not_fail_the_call(shop):
    context = shop.context()
    assert len(await shop.call("mcp", "s", "picture", {"count": 9}, context=context)) == 9
    assert len(shop.toolbox.take_images()) == 8
    await shop.call("mcp", "s", "picture", {"data": "AAAA"}, context=context)
    assert "8 images" in context.reminders[0] and "not a PNG" in context.reminders[1]


async def test_a_tool_that_runs_only_as_a_task_is_called_like_any_other(shop):
    assert await shop.call("mcp", "s", "task") == "the task's result"


async def test_resources_are_found_read_and_judged_by_the_policy(shop):
    assert 'mcp.s["resources/read"](args: {uri: string})' in await shop.call("help", "mcp.s")
    context = shop.context("ask", settings=with_rules(allow=["mcp.s.resources/list"]))
    (listed,) = await shop.call("mcp", "s", "resources/list", context=context)
    with pytest.raises(ToolError, match="denied"):
        await shop.call("mcp", "s", "resources/read", listed, context=context)
    assert (await shop.call("mcp", "s", "resources/read", listed))[0]["text"] == "the first note"


async def test_a_prompt_is_a_command_that_needs_no_approval_and_is_remembered(shop):
    expand, paths = shop.toolbox.servers.expand_prompt, shop.services.paths
    with pytest.raises(ToolError, match="denied"):
        await expand(shop.context(settings=with_rules(deny=["mcp.s.*"])), "mcp__s__sum_up", "it")
    assert await expand(shop.context(), "mcp__other__sum_up", "it") is None and journal(shop) == []
    text, image = await expand(shop.context("ask"), "mcp__s__sum_up", 'the "big"  plan')
    assert text == TextBlock('Sum up the "big"  plan.') and isinstance(image, ImageBlock)
    with pytest.raises(ToolError, match="no prompt /mcp__s__sum; it has /mcp__s__sum_up"):
        await expand(shop.context(), "mcp__s__sum", "")
    (command,) = prompts.known_commands(paths, {"s": scripted()})
    assert (command.name, command.hint) == ("mcp__s__sum_up", "<topic>")


def test_a_prompts_arguments_go_in_order_or_by_name():
    weather = McpPrompt("weather", "", {"city": True, "note": False})
    assert prompts.bind(weather, '"New York" is it warm') == {"city": "New York", "note": "is it warm"}
    assert prompts.bind(weather, "note=a=b Oslo") == {"city": "Oslo", "note": "a=b"}
    assert prompts.bind(weather, "Oslo what's new")["note"] == "what's new"
    with pytest.raises(ToolError, match=r"needs city; it takes <city> \[note\]"):
        prompts.bind(weather, "note=x")
    with pytest.raises(ToolError, match="too many"):
        prompts.bind(McpPrompt("plain", "", {}), "x")
