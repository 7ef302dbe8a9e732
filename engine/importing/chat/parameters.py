"""Tool definitions and sampling parameters, put as OpenAI Chat accepts them."""

from collections.abc import Callable, Mapping

from replay_engine.importing.chat.turns import Gaps
from replay_engine.jsontext import Json
from replay_engine.providers import tolerant_json as tj

_SCHEMAS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "parameters_json_schema",
    "parametersJsonSchema",
)
_TYPES = {"OBJECT", "ARRAY", "STRING", "NUMBER", "INTEGER", "BOOLEAN", "NULL"}


def read_tools(definitions: Json, gaps: Gaps) -> list[Json]:
    tools: list[Json] = []
    for entry in tj.load_dicts(definitions):
        if declared := tj.first(entry, "function_declarations", "functionDeclarations"):
            tools += read_tools(declared, gaps)
            continue
        inner = tj.load_dict(tj.first(entry, "function", "toolSpec")) or entry
        name, schema = tj.first_text(inner, "name"), tj.load_dict(tj.first(inner, *_SCHEMAS))
        if not name or not (schema or entry.get("type") in (None, "function", "custom")):
            gaps.add("tools that the provider ran itself are left out")
            continue
        function: dict[str, Json] = {"name": name}
        if description := tj.first_text(inner, "description"):
            function["description"] = description
        if schema:
            function["parameters"] = _json_schema(tj.load_dict(schema.get("json")) or schema)
        if inner.get("strict") is True:
            function["strict"] = True
        tools.append({"type": "function", "function": function})
    return tools


def read_parameters(given: Mapping[str, Json]) -> dict[str, Json]:
    """Those of `given` that OpenAI Chat knows. It refuses a request with any other."""
    spelt = {key.replace("_", "").lower(): value for key, value in given.items()}
    spelt.setdefault("reasoningeffort", tj.load_dict(given.get("reasoning")).get("effort"))
    spelt.setdefault("responseformat", tj.load_dict(given.get("text")).get("format"))
    parameters = {}
    for name, (read, *aliases) in _PARAMETERS.items():
        value = read(tj.first(spelt, name.replace("_", ""), *aliases))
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
    """Gemini writes its types in capitals, which no other provider accepts."""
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
    if name := tj.first_text(
        tj.load_dict(tj.first(choice, "function", "tool")) or choice, "name", "toolName"
    ):
        return {"type": "function", "function": {"name": name}}
    mode = tj.first_text(choice, "type") or next(iter(choice), None) or value
    return "required" if mode == "any" else mode if mode in ("auto", "none", "required") else None


def _response_format(value: Json) -> Json:
    given = tj.load_dict(value)
    if given.get("type") == "json_schema" and "json_schema" not in given:
        return schema_format(tj.load_dict(given.get("schema")), tj.first_text(given, "name"))
    return given if given.get("type") in ("json_schema", "json_object") else None


_PARAMETERS: dict[str, tuple[Callable[[Json], Json], *tuple[str, ...]]] = {
    "temperature": (_number,),
    "top_p": (_number,),
    "frequency_penalty": (_number,),
    "presence_penalty": (_number,),
    "seed": (_number,),
    "max_tokens": (_limit,),
    "max_completion_tokens": (_limit, "maxoutputtokens"),
    "stop": (_stops, "stopsequences"),
    "reasoning_effort": (_level,),
    "response_format": (_response_format,),
    "tool_choice": (_tool_choice,),
    "parallel_tool_calls": (_flag,),
}
