"""Finds the actions that a model wrote as text: code to run, and tool calls in prose.

A code agent acts by running the code in its model's answer, and a ReAct agent by reading
`Action: refund`. To the provider both are plain text, so its API shows no tool call.
"""

import ast
import builtins
import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress

from replay_engine.jsontext import Json
from replay_engine.providers.neutral import ToolCall

FINAL_ANSWER = "final_answer"
"""The function with which a code agent ends its work."""

# A model is often stopped at the closing mark, so the end of the text closes a block too.
_BLOCK = re.compile(
    r"<(?P<tag>code|execute\w*|tool_code|python|bash)>(?P<tagged>.*?)(?:</(?P=tag)>|\Z)"
    r"|```(?P<language>[\w+#-]*)[ \t]*\r?\n(?P<fenced>.*?)(?:```|\Z)"
    r"|<tool_call>(?P<call>.*?)(?:</tool_call>|\Z)",
    re.DOTALL,
)
_ESCAPE = re.compile(r"""\\(?P<known>[\\'"abfnrtv0-7xNuU\r\n])?""")
_PROSE = ("text", "txt", "plaintext", "markdown", "md")
_WRITTEN_CALLS = tuple(
    re.compile(pattern, re.DOTALL | re.MULTILINE)
    for pattern in (
        r"^Action: *`?(?P<name>[\w.-]+(?: [\w.-]+){0,7})`?\s+Action Input:(?P<input>.*?)"
        r"(?=^Observation|\Z)",
        r"^Action(?: \d+)?: *(?P<name>[\w.-]+) ?[\[(:](?P<input>[^\n]*?)[\])]?[ \t\r]*$",
        r"<function=(?P<name>[\w.-]+)>(?P<input>.*?)(?:</function>|\Z)",
        r"\[\[ ## next_tool_name ## \]\]\s*(?P<name>[\w.-]+)\s*"
        r"\[\[ ## next_tool_args ## \]\](?P<input>.*?)(?=\[\[ ##|\Z)",
    )
)
_JSON_ACTION = re.compile(r"^Action:\s*(\{.*\})", re.DOTALL | re.MULTILINE)
_NAME_KEYS = ("tool", "tool_name", "action", "function", "name")
_ARGUMENT_KEYS = ("arguments", "args", "parameters", "action_input", "tool_input", "input")


def code_in(text: str) -> str:
    """The code and the written tool calls of an answer, spelled in one way. Empty for prose.

    Comments and layout are dropped. So are the words given to `final_answer`, which are prose.
    """
    blocks = (_normalised(block) for block in _blocks(text))
    calls = (f"{call.name}({_normalised_json(call.arguments)})" for call in _calls_in_prose(text))
    return "\n".join(filter(None, (*blocks, *calls)))


def written_calls(text: str) -> list[ToolCall]:
    """The tool calls that an answer spells out, in the ReAct style or as JSON."""
    documents = (text, *_blocks(text))
    return [*_calls_in_prose(text), *filter(None, map(_json_call, documents))]


def called_functions(text: str) -> list[str]:
    """The functions that an answer's Python code calls, but neither defines nor imports."""
    nodes = [node for block in _blocks(text) if (tree := _python(block)) for node in ast.walk(tree)]
    own = {*vars(builtins), *(name for node in nodes if (name := _defined_name(node)))}
    # A function that is passed on, as to `map`, is called too.
    used = (node.id for node in nodes if isinstance(node, ast.Name))
    return [name for name in dict.fromkeys(used) if name not in own]


def _blocks(text: str) -> Iterator[str]:
    for block in _BLOCK.finditer(text):
        if (block["language"] or "").lower() not in _PROSE:
            yield block["tagged"] or block["fenced"] or block["call"] or ""


def _calls_in_prose(text: str) -> Iterator[ToolCall]:
    for pattern in _WRITTEN_CALLS:
        for found in pattern.finditer(text):
            given = found["input"].strip()
            yield ToolCall(found["name"], _json(given) or given)
    if (action := _JSON_ACTION.search(text)) and (call := _json_call(action[1])):
        yield call


def _json_call(text: str) -> ToolCall | None:
    if isinstance(document := _json(text), dict):
        name = next((document[key] for key in _NAME_KEYS if key in document), None)
        arguments = [document[key] for key in _ARGUMENT_KEYS if key in document]
        if isinstance(name, str) and arguments:
            return ToolCall(name, arguments[0])
    return None


def _normalised(block: str) -> str:
    if (document := _json(block)) is not None:
        return _normalised_json(document)
    if tree := _python(block):
        with suppress(RecursionError, ValueError):
            return ast.unparse(_WithoutFinalWords().visit(tree))
    return "\n".join(line.rstrip() for line in block.strip().splitlines() if line.strip())


def _normalised_json(document: Json) -> str:
    return json.dumps(document, sort_keys=True, ensure_ascii=False)


def _json(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _python(block: str) -> ast.Module | None:
    # The parser would warn the user of each unknown escape that the model wrote.
    escaped = _ESCAPE.sub(lambda found: found[0] if found["known"] else "\\" + found[0], block)
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return ast.parse(textwrap.dedent(escaped).strip())
    return None


def _defined_name(node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.arg(arg=name):
            return name
        case ast.Name(id=name, ctx=ast.Store()):
            return name
        case ast.alias(name=name, asname=alias):
            return alias or name.partition(".")[0]
    return None


class _WithoutFinalWords(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        if isinstance(node.func, ast.Name) and node.func.id == FINAL_ANSWER:
            match [*node.args, *(keyword.value for keyword in node.keywords)]:
                case [ast.Constant(value=str())]:
                    return ast.Call(node.func, [ast.Constant(...)], [])
        return self.generic_visit(node)
