"""Converts tool definitions and sampling parameters to the form that OpenAI Chat accepts."""

from collections.abc import Callable

from replay_engine.importing.chat.turns import Notes
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

_SCHEMAS = (
    *("parameters", "input_schema", "inputSchema"),
    *("parameters_json_schema", "parametersJsonSchema"),
)
_TYPES = {"OBJECT", "ARRAY", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "NULL"}


def read_tools(definitions: Json, notes: Notes) -> list[Json]:
    tools: list[Json] = []
    for entry in tj.load_dicts(definitions):
        if declared := tj.get(entry, "function_declarations", "functionDeclarations"):
            tools += read_tools(declared, notes)
            continue
        inner = tj.get_dict(entry, "function", "toolSpec") or entry
        name, schema = tj.get_text(inner, "name"), tj.get_dict(inner, *_SCHEMAS)
        if not name or not (schema or entry.get("type") in (None, "function", "custom")):
            notes.add("tools that the provider ran itself are left out")
            continue
        function: tj.Object = {"name": name}
        if description := tj.get_text(inner, "description"):
            function["description"] = description
        if schema:
            function["parameters"] = _json_schema(tj.get_dict(schema, "json") or schema)
        if inner.get("strict") is True:
            function["strict"] = True
        tools.append({"type": "function", "function": function})
    return tools


def read_parameters(given: tj.Object) -> tj.Object:
    """Picks the parameters that OpenAI Chat knows, since it refuses a request with any other."""
    by_name = {key.replace("_", "").lower(): value for key, value in given.items()}
    by_name.setdefault("reasoningeffort", tj.get_dict(given, "reasoning").get("effort"))
    by_name.setdefault("responseformat", tj.get_dict(given, "text").get("format"))
    parameters = {}
    for name, (read, *aliases) in _PARAMETERS.items():
        value = read(tj.get(by_name, name.replace("_", ""), *aliases))
        if value is not None:
            parameters[name] = value
    if "max_completion_tokens" in parameters:
        parameters.pop("max_tokens", None)
    return parameters


def schema_format(schema: Json, name: str | None = None) -> Json:
    """The `response_format` that asks for an answer of this JSON Schema."""
    described = {"name": name or "response", "schema": _json_schema(schema)}
    return {"type": "json_schema", "json_schema": described}


def _json_schema(schema: Json) -> Json:
    """Puts types in lower case. Gemini writes them in capitals, which no other provider accepts."""
    if isinstance(schema, list):
        return [_json_schema(member) for member in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: value.lower()
        if key == "type" and isinstance(value, str) and value in _TYPES
        else _json_schema(value)
        for key, value in schema.items()
    }


def _number(value: Json) -> Json:
    value = tj.load(value)
    return value if type(value) in (int, float) and abs(value) < 2**63 else None


def _limit(value: Json) -> Json:
    return tj.load_count(value) or None


def _flag(value: Json) -> Json:
    value = tj.load(value)
    return value if isinstance(value, bool) else None


def _level(value: Json) -> Json:
    return value if isinstance(value, str) and value.isalpha() and value.islower() else None


def _stops(value: Json) -> Json:
    value = tj.load_repr(value)
    listed = [value] if isinstance(value, str) else tj.load_list(value)
    return [stop for stop in listed if isinstance(stop, str) and stop] or None


def _tool_choice(value: Json) -> Json:
    choice = tj.load_dict(value)
    if name := tj.get_text(tj.get_dict(choice, "function", "tool") or choice, "name", "toolName"):
        return {"type": "function", "function": {"name": name}}
    mode = tj.get_text(choice, "type") or next(iter(choice), None) or value
    return "required" if mode == "any" else mode if mode in ("auto", "none", "required") else None


def _response_format(value: Json) -> Json:
    given = tj.load_dict(value)
    if given.get("type") == "json_schema" and "json_schema" not in given:
        return schema_format(tj.get_dict(given, "schema"), tj.get_text(given, "name"))
    return given if given.get("type") in ("json_schema", "json_object") else None


# Each parameter's converter, which gives `None` for a bad value, and then its other names.
_PARAMETERS: dict[str, tuple[Callable[[Json], Json], *tuple[str, ...]]] = {
    **dict.fromkeys(("temperature", "top_p", "frequency_penalty", "presence_penalty"), (_number,)),
    "seed": (_number,),
    "max_tokens": (_limit,),
    "max_completion_tokens": (_limit, "maxoutputtokens"),
    "stop": (_stops, "stopsequences"),
    "reasoning_effort": (_level,),
    "response_format": (_response_format,),
    "tool_choice": (_tool_choice,),
    "parallel_tool_calls": (_flag,),
}
