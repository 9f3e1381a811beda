"""Each dialect's request as a flat list of items, refused where the real service would."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass

UNSIGNED = "skip_thought_signature_validator"
SIGNATURES = {
    "image/png": b"PNG",
    "image/jpeg": b"\xff\xd8",
    "image/gif": b"GIF",
    "image/webp": b"WEBP",
    "application/pdf": b"%PDF",
}
TOOL_CHANGES = "mid-conversation-tool-changes-2026-07-01"
INLINE_TOOLS = "inline-tools-2026-09-15"
EFFORT_CHANGES = "mid-conversation-output-config-2026-07-01"


class Malformed(Exception):
    pass


def require(condition, message):
    if not condition:
        raise Malformed(message)


@dataclass
class Item:
    kind: str  # tool, system, user, assistant, call, result, thought or effort
    text: str
    id: str = ""  # a tool's name, a call's id or a thought's signature
    marked: bool = False  # a cache breakpoint follows it


def tool(name, description, schema):
    require(re.fullmatch(r"[A-Za-z_][\w-]{0,63}", name, re.ASCII), f"bad tool name {name!r}")
    require(schema.get("type") == "object", f"the schema of {name} is not an object")
    require(not {"oneOf", "anyOf", "allOf"} & set(schema), f"{name} has a union at its root")
    return Item("tool", f"{name} {description} {json.dumps(schema)}", name)


def made(id, name, arguments):
    require(isinstance(arguments, dict), "a call's arguments must be an object")
    require(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII), f"bad name in a call: {name!r}")
    return Item("call", f"{name} {json.dumps(arguments, ensure_ascii=False)}", id)


def parts(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def shown(data):
    """What stands for an image or a PDF in an item's text."""
    return f"<file {hashlib.sha256(data).hexdigest()[:12]}>"


def decoded(kind, encoded, pdf):
    data = base64.b64decode(encoded, validate=True)
    require(pdf in (None, kind == "application/pdf"), f"{kind} is in the wrong kind of part")
    require(SIGNATURES[kind] in data[:12], f"the data is not {kind}")
    return shown(data)


def text_of(part):
    match part:
        case {"type": "image" | "document" as kind, "source": {"type": "base64", **source}}:
            require(kind == "document" or len(source["data"]) <= 5 << 20, "image exceeds 5 MB")
            return decoded(source["media_type"], source["data"], kind == "document")
        case {"inlineData": {"mimeType": kind, "data": data}}:
            require(kind != "image/gif", "unsupported MIME type")
            return decoded(kind, data, None)
        case {"image_url": {"url": url} | url}:
            return decoded(*url.removeprefix("data:").split(";base64,"), False)
        case {"file": {"filename": name, "file_data": url}} | {"filename": name, "file_data": url}:
            require(name.endswith(".pdf"), "unsupported file type")
            return decoded(*url.removeprefix("data:").split(";base64,"), True)
    return part["text"]


def plain(content):
    return "".join(map(text_of, parts(content)))


def names(items):
    return [item.id for item in items if item.kind == "tool"]


def own_tools(body):
    """The tools that the client runs, without the provider's web search."""
    return [t for t in body.get("tools", ()) if not is_search(t)]


def is_search(definition):
    return "web_search" in definition.get("type", "") or "googleSearch" in definition


def first_effort(body):
    """The effort in a request's own fields."""
    thinking = body.get("generationConfig", {}).get("thinkingConfig", {})
    nested = body.get("output_config") or body.get("reasoning") or {}
    effort = nested.get("effort") or body.get("reasoning_effort") or thinking.get("thinkingLevel")
    return (effort or "").lower()


def anthropic_tool(definition):
    deferred_mark = definition.get("defer_loading") and "cache_control" in definition
    require(not deferred_mark, "a deferred tool cannot have cache_control")
    return tool(definition["name"], definition["description"], definition["input_schema"])


def changed_tool(block, declared, betas):
    """The tool that a block removes or adds. One that it defines joins `declared`."""
    require(TOOL_CHANGES in betas, "unknown block type")
    if block["tool"]["type"] == "tool_reference":
        name = block["tool"]["name"]
        require(name in declared, f"{name} is not declared in tools")
        return declared[name]
    require(INLINE_TOOLS in betas, "tool_definition needs the inline-tools beta")
    require(block["type"] == "tool_addition", "only an addition can define a tool")
    require(declared, "tools must have one ordinary tool")
    item = anthropic_tool(block["tool"]["definition"])
    require(item.id not in declared, f"{item.id} is defined twice")
    declared[item.id] = item
    return item


def read_anthropic(body, headers):
    versioned = "anthropic-version" in headers or "anthropic_version" in body  # as on Vertex AI
    require(versioned, "anthropic-version: header is required")
    require(body["max_tokens"] > 0, "max_tokens must be positive")
    declared = {t["name"]: anthropic_tool(t) for t in own_tools(body)}
    require(len(declared) == len(own_tools(body)), "tool names must be unique")
    # A deferred tool is no part of the prompt until a message adds it.
    items = [declared[t["name"]] for t in own_tools(body) if not t.get("defer_loading")]
    require(items or not declared, "at least one tool must have defer_loading=false")
    system = [{"role": "system", "content": body["system"]}] if "system" in body else []
    check_system_messages(body)
    offered = names(items)
    shown_tools = set(offered)
    new_effort = ""
    for message in system + body["messages"]:
        blocks = parts(message["content"])
        if "output_config" in message:
            require(EFFORT_CHANGES in headers.get("anthropic-beta", ""), "unknown output_config")
            new_effort = message["output_config"]["effort"]
            continue
        # A new effort begins only at a user's turn that has more than tool results.
        if new_effort and message["role"] == "user" and blocks[-1]["type"] != "tool_result":
            items.append(Item("effort", new_effort))
            new_effort = ""
        require(blocks and blocks[-1]["type"] != "thinking", "a message is empty or only thinks")
        for block in blocks:
            if block["type"] in ("text", "image", "document"):
                item = Item(message["role"], text_of(block))
            elif block["type"] == "thinking":
                require("cache_control" not in block, "thinking cannot be marked for the cache")
                item = Item("thought", block["thinking"], block["signature"])
            elif block["type"] in ("tool_removal", "tool_addition"):
                require(message["role"] == "system", "only a system message changes tools")
                changed = changed_tool(block, declared, headers.get("anthropic-beta", ""))
                offered = [name for name in offered if name != changed.id]
                if block["type"] == "tool_addition":
                    offered.append(changed.id)
                is_new = changed.id not in shown_tools and block["type"] == "tool_addition"
                if is_new:
                    shown_tools.add(changed.id)
                item = Item("system", f"{block['type']} {changed.text if is_new else changed.id}")
            elif block["type"] == "tool_use":
                item = made(block["id"], block["name"], block["input"])
            else:
                item = Item("result", plain(block["content"]), block["tool_use_id"])
                require(item.text or not block.get("is_error"), "an error result is empty")
            item.marked = "cache_control" in block
            items.append(item)
    require(sum(item.marked for item in items) <= 4, "more than 4 blocks have cache_control")
    offered = [name for name in declared if name in offered]
    return items, [] if body.get("tool_choice") == {"type": "none"} else offered


def check_system_messages(body):
    placed = [message for message in body["messages"] if "output_config" not in message]
    roles = [None, *(message["role"] for message in placed), "assistant"]
    for before, role, after in zip(roles, roles[1:], roles[2:], strict=False):
        if role == "system":
            known = re.search(r"claude-(opus-4-8|opus-5|fable-5|\w+-5-[56])", body["model"])
            require(known, "role 'system' is not supported on this model")
            require((before, after) == ("user", "assistant"), "a system message is misplaced")


def openai_tools(body, inner, added=()):
    require(body.get("tools") != [], "tools: empty array")
    require("tools" in body or "tool_choice" not in body, "tool_choice needs tools")
    functions = [inner(definition) for definition in own_tools(body)]
    items = [tool(f["name"], f["description"], f["parameters"]) for f in functions]
    choice = body.get("tool_choice")
    if isinstance(choice, dict):
        allowed = [inner(t)["name"] for t in choice.get("allowed_tools", choice)["tools"]]
        takes_added = re.match(r"gpt-(5\.[6-9]|[6-9])", body["model"])
        known = names(items) + (list(added) if takes_added else [])
        require(set(allowed) <= set(known), "tool choice not found in 'tools' parameter")
        return items, allowed
    return items, [] if choice == "none" else [*names(items), *added]


def read_chat(body, headers):
    items, allowed = openai_tools(body, lambda definition: definition["function"])
    require(body.get("stream") or "stream_options" not in body, "stream_options needs stream")
    for index, message in enumerate(body["messages"]):
        if "configuration_update" in message:
            items.append(Item("effort", message["configuration_update"]["reasoning"]["effort"]))
            continue
        role, text = message["role"], plain(message.get("content"))
        role = "system" if role == "developer" else role
        only_text = all(part["type"] == "text" for part in parts(message.get("content")))
        require(role == "user" or only_text, "only a user message may hold a file")
        anywhere = "gpt-" in body["model"]
        require(role != "system" or index == 0 or anywhere, "the system message must be first")
        require(message.get("tool_calls") != [], "tool_calls: empty array")
        for detail in message.get("reasoning_details", ()):
            items.append(Item("thought", detail["text"], detail["signature"]))
        if role == "tool":
            items.append(Item("result", text, message["tool_call_id"]))
        elif text or "tool_calls" not in message:
            items.append(Item(role, text))
        for one in message.get("tool_calls", ()):
            function = one["function"]
            items.append(made(one["id"], function["name"], json.loads(function["arguments"])))
    return items, allowed


def read_responses(body, headers):
    additions = [item for item in body["input"] if item.get("type") == "additional_tools"]
    added = [definition["name"] for item in additions for definition in item["tools"]]
    items, allowed = openai_tools(body, lambda definition: definition, added)
    require(len({*names(items), *added}) == len(items) + len(added), "tool names must be unique")
    require(body.get("store") is False, "the conversation would be stored")
    thinking = False
    for item, following in zip(body["input"], [*body["input"][1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind == "reasoning":
            require("id" in following, "reasoning provided without its required following item")
            summary = "\n\n".join(part["text"] for part in item["summary"])
            items.append(Item("thought", summary, item["encrypted_content"]))
        elif kind == "configuration_update":
            require(following.get("type") != kind, "configuration updates may not be adjacent")
            items.append(Item("effort", item["reasoning"]["effort"]))
        elif kind == "additional_tools":
            require(item["role"] == "developer", "only the developer adds tools")
            for one in item["tools"]:
                definition = tool(one["name"], one["description"], one["parameters"])
                items.append(Item("system", f"additional_tools {definition.text}"))
        elif kind == "function_call":
            items.append(made(item["call_id"], item["name"], json.loads(item["arguments"])))
        elif kind == "function_call_output":
            items.append(Item("result", plain(item["output"]), item["call_id"]))
        else:
            role = "system" if item["role"] == "developer" else item["role"]
            items.append(Item(role, plain(item["content"])))
        thinking = kind == "reasoning" or (thinking and items[-1].kind in ("assistant", "call"))
        require(thinking or "id" not in item, "item provided without its required reasoning item")
    return items, allowed


def read_gemini(body, headers):
    functions = [f for group in own_tools(body) for f in group["functionDeclarations"]]
    items = [tool(f["name"], f["description"], f["parametersJsonSchema"]) for f in functions]
    choice = body.get("toolConfig", {}).get("functionCallingConfig", {})
    allowed = (
        [] if choice.get("mode") == "NONE" else choice.get("allowedFunctionNames", names(items))
    )
    items += [Item("system", p["text"]) for p in body.get("systemInstruction", {}).get("parts", ())]
    owed = []
    for turn in body["contents"]:
        role = {"user": "user", "model": "assistant"}[turn["role"]]
        answers = [part["functionResponse"] for part in turn["parts"] if "functionResponse" in part]
        require(turn["parts"], "a turn has no parts")
        beside = sum("inlineData" in part for part in turn["parts"])
        require(
            len(answers) in (0, len(turn["parts"]) - beside),
            "function responses are mixed with text",
        )
        require(len(answers) == len(owed), "each call needs one response, in the next turn")
        for answer, (id, asked) in zip(answers, owed, strict=True):
            same = all(answer.get(key) == asked.get(key) for key in ("name", "id"))
            require(same, "a response does not match its call")
            (text,) = answer["response"].values()
            items.append(Item("result", text + plain(answer.get("parts")), id))
        owed = []
        for part in turn["parts"]:
            signature = part.get("thoughtSignature")
            if signature and signature != UNSIGNED:
                items.append(Item("thought", "", signature))
            if asked := part.get("functionCall"):
                require(signature or owed, "function call is missing a thought_signature")
                owed.append((asked.get("id", f"at_{len(items)}"), asked))
                items.append(made(owed[-1][0], asked["name"], asked["args"]))
            elif "inlineData" in part:
                items.append(Item(role, text_of(part)))
            elif "text" in part and (part["text"] or not signature):
                items.append(Item(role, part["text"]))
    return items, allowed


def check_conversation(items):
    tools = names(items)
    require(len(set(tools)) == len(tools), "tool names must be unique")
    talk = [item for item in items if item.kind not in ("tool", "system", "effort")]
    require(talk and talk[0].kind == "user", "the conversation must begin with a user turn")
    ends = items[-1].kind == "system" or talk[-1].kind in ("user", "result")
    require(ends, "the conversation must end with a user turn")
    used, owed, answering = set(), [], False
    for item in items:
        if item.kind in ("system", "user", "assistant"):
            require(item.text.strip(), f"blank {item.kind} text")
        if item.kind == "result":
            require(item.id in owed, f"result {item.id} answers no call")
            owed.remove(item.id)
        elif item.kind == "user" or answering:
            require(not owed, f"no result for {owed}")
        answering = item.kind == "result"
        if item.kind == "call":
            require(re.fullmatch(r"[\w-]{1,40}", item.id, re.ASCII), f"bad call id {item.id!r}")
            require(item.id not in used, f"call id {item.id} is repeated")
            used.add(item.id)
            owed.append(item.id)
    require(not owed, f"no result for {owed}")


READERS = {
    "anthropic": read_anthropic,
    "openai-chat": read_chat,
    "openai-responses": read_responses,
    "gemini": read_gemini,
}
