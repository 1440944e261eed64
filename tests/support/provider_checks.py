"""Reading a request as each real API does, and refusing what it refuses."""

import itertools
import json
import re

from tests.support.provider_replies import signature

SITUATION = re.compile(r"(?:\n\n)?<turnd>(Today is .*?)</turnd>")


class Refused(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise Refused(complaint)


class Conversation:
    """What a request says, whatever its API."""

    def __init__(self):
        self.system = ""
        self.user_texts = []  # one for each text block; Chat Completions joins adjacent user messages into one
        self.situations = []  # what turnd says of the day and the repository, which `user_texts` leaves out
        self.assistant_texts = []
        self.tool_results = []
        self.images = []  # the base64 data of each
        self.text_results_only = False
        self._called = set()
        self._unanswered = set()

    def text(self, texts, text):
        require(isinstance(text, str) and text.strip(), "text content blocks must contain non-whitespace text")
        if texts is self.user_texts:
            self.situations += SITUATION.findall(text)
            text = SITUATION.sub("", text)
        if text:
            texts.append(text)

    def image(self, url):
        require(re.match(r"data:image/\w+;base64,", url), "invalid image URL")
        self.images.append(url.partition(",")[2])

    def call(self, call_id, name, arguments):
        require(re.fullmatch(r"[\w-]{1,40}", call_id, re.ASCII), f"invalid call id {call_id!r}")
        require(call_id not in self._called, f"call ids must be unique: {call_id}")
        require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"invalid tool name {name!r}")
        require(isinstance(arguments, dict), "a call's arguments must be an object")
        self._called.add(call_id)
        self._unanswered.add(call_id)

    def result(self, call_id, output):
        require(call_id in self._unanswered, f"the result for {call_id} follows no call")
        self._unanswered.remove(call_id)
        if not isinstance(output, str):
            require(not self.text_results_only, "a tool message's content must be text")
            for image in (part for part in output if "text" not in part):
                source = image.get("source")
                self.image(f"data:{source['media_type']};base64,{source['data']}" if source else image["image_url"])
            output = "".join(part.get("text", "") for part in output)
        self.tool_results.append(output)

    def all_answered(self):
        require(not self._unanswered, f"calls without results: {sorted(self._unanswered)}")


def _chat(body, seen):
    previous, seen.text_results_only = None, True
    for message in body["messages"]:
        role, content = message["role"], message.get("content")
        require(role == "tool" or role != previous, "conversation roles must alternate")
        previous = role
        if role == "tool":
            seen.result(message["tool_call_id"], content)
            continue
        seen.all_answered()
        if role == "system":
            seen.system = content
        elif role == "user":
            for part in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if part["type"] == "text":
                    seen.text(seen.user_texts, part["text"])
                else:
                    seen.image(part["image_url"]["url"])
        else:
            require(message.get("tool_calls") != [], "tool_calls must not be empty")
            if content is not None or "tool_calls" not in message:
                seen.text(seen.assistant_texts, content)
            for call in message.get("tool_calls", ()):
                seen.call(call["id"], call["function"]["name"], json.loads(call["function"]["arguments"]))
    require(previous in ("user", "tool"), "the conversation must end with a user message or a result")


def _anthropic(body, seen):
    require(body["max_tokens"] > 0, "max_tokens must be positive")
    for block in body.get("system", ()):
        seen.text([], block["text"])
        seen.system += block["text"]
    require(len(body["messages"]) % 2, "the conversation must end with a user message")
    for index, message in enumerate(body["messages"]):
        role = message["role"]
        require(role == ("assistant" if index % 2 else "user"), "roles must alternate, starting with user")
        require(message["content"], "messages must have non-empty content")
        for block in message["content"]:
            if role == "user" and block["type"] != "tool_result":
                seen.all_answered()
            match block["type"]:
                case "text":
                    seen.text(seen.user_texts if role == "user" else seen.assistant_texts, block["text"])
                case "image":
                    seen.image(f"data:{block['source']['media_type']};base64,{block['source']['data']}")
                case "tool_use":
                    require(body.get("tools"), "requests with tool_use blocks must define tools")
                    seen.call(block["id"], block["name"], block["input"])
                case "tool_result":
                    require(block["content"] or not block.get("is_error"), "an error result cannot be empty")
                    seen.result(block["tool_use_id"], block["content"])
                case "thinking":
                    signed = block.get("signature") == signature(body["model"], block["thinking"])
                    require(signed, "Invalid `signature` in `thinking` block")
                case kind:
                    require(kind == "redacted_thinking", f"unknown block type {kind}")
        if role == "user":
            seen.all_answered()


def _responses(body, seen):
    seen.system = body.get("instructions", "")
    require(body["store"] is False, "this server stores nothing")
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        match item["type"]:
            case "function_call":
                seen.call(item["call_id"], item["name"], json.loads(item["arguments"]))
            case "function_call_output":
                seen.result(item["call_id"], item["output"])
            case "reasoning":
                verified = item.get("encrypted_content") == signature(body["model"], item["id"])
                require(verified, f"The encrypted content for item {item['id']} could not be verified.")
                followed = following.get("role") == "assistant" or following.get("type") in (
                    "function_call",
                    "reasoning",
                )
                require(followed, "reasoning was provided without its required following item")
            case _ if item["role"] == "assistant":
                for part in item["content"]:
                    require(part["type"] == "output_text", "an assistant's content must be output_text")
                    seen.text(seen.assistant_texts, part["text"])
            case _:
                seen.all_answered()
                for part in item["content"]:
                    if part["type"] == "input_text":
                        seen.text(seen.user_texts, part["text"])
                    else:
                        seen.image(part["image_url"])


def no_user_after_tool(seen):
    """Mistral's rule."""
    roles = [message["role"] for message in seen.body["messages"]]
    require(("tool", "user") not in itertools.pairwise(roles), "Unexpected role 'user' after role 'tool'")


def _chat_calls(seen):
    return [message["tool_calls"] for message in seen.body["messages"] if "tool_calls" in message]


def nine_character_ids(seen):
    """Mistral's."""
    for call in itertools.chain.from_iterable(_chat_calls(seen)):
        require(re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]), "Tool call id must be a-z, A-Z, 0-9, with a length of 9.")


def reasoning_with_calls(seen):
    """DeepSeek's and Kimi's."""
    for message in seen.body["messages"]:
        is_bare = "tool_calls" in message and not message.get("reasoning_content")
        require(not is_bare, "The `reasoning_content` in the thinking mode must be passed back to the API.")


def signed_calls(seen):
    """Gemini's."""
    for first, *_ in _chat_calls(seen):
        require("extra_content" in first, "Function call is missing a thought_signature in functionCall parts.")


def no_images(seen):
    require(not seen.images, "Failed to deserialize the JSON body into the target type")


# For each, its API, a model's name, and its rules besides those of the API.
VENDORS = {
    "claude": ("anthropic", "claude-next", []),
    "gpt": ("openai-responses", "gpt-next", []),
    "mistral": ("openai-chat", "devstral", [no_user_after_tool, nine_character_ids]),
    "deepseek": ("openai-chat", "reasoner", [reasoning_with_calls, no_images]),
    "google": ("openai-chat", "gemini-next", [signed_calls]),
}


class BoundThinking:
    """Anthropic's rule, that thinking comes back only behind all that it answered. Each thought must be unique."""

    def __init__(self, provider):
        self._provider = provider
        self._answered = {}

    def thought(self):
        """For the reply to the latest request."""
        thought, body = f"thought {len(self._answered)}", self._provider.requests[-1].body
        self._answered[thought] = body.get("system"), body.get("messages")
        return thought

    def __call__(self, seen):
        for index, message in enumerate(seen.body["messages"] if seen.api == "anthropic" else ()):
            before = seen.body.get("system"), seen.body["messages"][:index]
            for block in (block for block in message["content"] if block["type"] == "thinking"):
                require(self._answered.get(block["thinking"]) == before, "Invalid `signature` in `thinking` block")


READERS = {"openai-chat": _chat, "anthropic": _anthropic, "openai-responses": _responses}
