"""One small run, written in every format and dialect. Each sample is a list of records.

A user asks about an order, the model calls `get_order`, and then answers.
"""

import base64
import json
from datetime import UTC, datetime

SYSTEM = "You look after orders."
QUESTION = "Where is order 7, señor?"
ARGUMENTS = {"order_id": "7"}
RESULT = "shipped on Monday"
ANSWER = "It left on Monday ✓"
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
FUNCTION = {"name": "get_order", "description": "Finds an order.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
MODEL, REVISION = "small", "small-2025-01-01"
TRACE = "0af7651916cd43dd8448eb211c80319c"
START_S = 1_750_000_000

text = json.dumps
CALL = {
    "id": "c1",
    "type": "function",
    "function": {"name": "get_order", "arguments": text(ARGUMENTS)},
}
CHAT = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "c1", "content": RESULT},
    {"role": "assistant", "content": ANSWER},
]
ANTHROPIC = [
    {"role": "user", "content": [{"type": "text", "text": QUESTION}]},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm.", "signature": "x"},
            {"type": "tool_use", "id": "c1", "name": "get_order", "input": ARGUMENTS},
        ],
    },
    {
        "role": "user",
        "content": [
            {
                "type": "tool_result",
                "tool_use_id": "c1",
                "content": [{"type": "text", "text": RESULT}],
            }
        ],
    },
    {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
]
ANTHROPIC_TOOLS = [{"name": "get_order", "description": "Finds an order.", "input_schema": SCHEMA}]
ITEMS = [
    {"role": "user", "content": [{"type": "input_text", "text": QUESTION}]},
    {"type": "function_call", "id": "fc", "call_id": "c1", **CALL["function"]},
    {"type": "function_call_output", "call_id": "c1", "output": RESULT},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": ANSWER}]},
]
PARTS = [
    {"role": "user", "parts": [{"type": "text", "content": QUESTION}]},
    {
        "role": "assistant",
        "parts": [{"type": "tool_call", "id": "c1", "name": "get_order", "arguments": ARGUMENTS}],
    },
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": RESULT}]},
    {"role": "assistant", "parts": [{"type": "text", "content": ANSWER}]},
]
GEMINI = [
    {"role": "user", "parts": [{"text": QUESTION}]},
    {"role": "model", "parts": [{"function_call": {"name": "get_order", "args": ARGUMENTS}}]},
    {"role": "user", "parts": [{"function_response": {"name": "get_order", "response": RESULT}}]},
    {"role": "model", "parts": [{"text": ANSWER}]},
]
BEDROCK = [
    [{"text": QUESTION}],
    [{"toolUse": {"toolUseId": "c1", "name": "get_order", "input": ARGUMENTS}}],
    [{"toolResult": {"toolUseId": "c1", "content": [{"text": RESULT}]}}],
    [{"text": ANSWER}],
]
LANGCHAIN = [
    {"lc": 1, "type": "constructor", "id": ["langchain", kind], "kwargs": fields}
    for kind, fields in [
        ("SystemMessage", {"content": SYSTEM}),
        ("HumanMessage", {"content": QUESTION}),
        (
            "AIMessage",
            {"content": "", "tool_calls": [{"id": "c1", "name": "get_order", "args": ARGUMENTS}]},
        ),
        ("ToolMessage", {"content": RESULT, "tool_call_id": "c1", "name": "get_order"}),
        ("AIMessageChunk", {"content": ANSWER}),
    ]
]
ASKED = {"gen_ai.request.model": MODEL, "gen_ai.request.temperature": 0.2}
SERVED = {
    "gen_ai.response.model": REVISION,
    "gen_ai.usage.input_tokens": 30,
    "gen_ai.usage.output_tokens": 5,
}
TOOL_SPAN = {
    "gen_ai.operation.name": "execute_tool",
    "gen_ai.tool.name": "get_order",
    "gen_ai.tool.call.id": "c1",
}


def span(number, parent, name, start, end, attributes, events=(), **more):
    return {
        "trace_id": TRACE,
        "span_id": f"{number:016x}",
        "parent_span_id": parent and f"{parent:016x}",
        "name": name,
        "start_time": int((START_S + start) * 1000) * 10**6,
        "end_time": int((START_S + end) * 1000) * 10**6,
        "attributes": attributes,
        "events": [{"name": event, "attributes": fields} for event, fields in events],
        **more,
    }


def spans(model, tool=TOOL_SPAN, events=lambda seen: ()):
    """`model(n)` gives the attributes of the call that saw `n` messages after the system's."""
    return [
        span(2, 1, "chat", 1, 2, model(1), events(1)),
        span(3, 1, "run tool", 3, 4, tool),
        span(4, 1, "chat", 5, 6, model(3), events(3)),
        span(1, None, "support", 0, 7, {}),
    ]


def current(seen):
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.system_instructions": text([{"type": "text", "content": SYSTEM}]),
        "gen_ai.input.messages": text(PARTS[:seen]),
        "gen_ai.output.messages": text([PARTS[seen]]),
        "gen_ai.tool.definitions": text([{"type": "function", **FUNCTION}]),
        **ASKED,
        **SERVED,
    }


def dotted(prefix, value):
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        return {k: v for key, m in members for k, v in dotted(f"{prefix}.{key}", m).items()}
    return {} if value is None else {prefix: value}


def numbered(seen):
    chat = [
        {**m, "tool_calls": [{"id": "c1", **CALL["function"]}] * ("tool_calls" in m)} for m in CHAT
    ]
    return {
        "llm.request.type": "chat",
        **dotted("gen_ai.prompt", chat[: seen + 1]),
        **dotted("gen_ai.completion", [chat[seen + 1]]),
        **dotted("llm.request.functions", [{**FUNCTION, "parameters": text(SCHEMA)}]),
        **ASKED,
        **SERVED,
    }


def bare(seen):
    return {"gen_ai.system": "openai", **ASKED, **SERVED}


def whole_events(seen):
    return [
        ("gen_ai.content.prompt", {"gen_ai.prompt": text(CHAT[: seen + 1])}),
        ("gen_ai.content.completion", {"gen_ai.completion": text([CHAT[seen + 1]])}),
    ]


def message_events(seen):
    said = [
        (f"gen_ai.{m['role']}.message", {**m, "id": m.get("tool_call_id")})
        for m in CHAT[: seen + 1]
    ]
    return [*said, ("gen_ai.choice", {"index": 0, "message": CHAT[seen + 1]})]


def bedrock_events(seen):
    roles = zip(("user", "assistant", "tool"), BEDROCK[:seen], strict=False)
    return [
        ("gen_ai.system.message", {"content": text([{"text": SYSTEM}])}),
        *((f"gen_ai.{role}.message", {"content": text(parts)}) for role, parts in roles),
        ("gen_ai.choice", {"message": text(BEDROCK[seen])}),
    ]


def adk(seen):
    shouted = {"type": "OBJECT", "properties": {"order_id": {"type": "STRING"}}}
    config = {
        "system_instruction": SYSTEM,
        "tools": [{"function_declarations": [{**FUNCTION, "parameters": shouted}]}],
    }
    return {
        "gcp.vertex.agent.llm_request": text({"config": config, "contents": GEMINI[:seen]}),
        "gcp.vertex.agent.llm_response": text({"content": GEMINI[seen]}),
        **bare(seen),
    }


def vercel(seen):
    call = {"toolCallId": "c1", "toolName": "get_order"}
    output = {"type": "text", "value": RESULT}
    messages = [
        *CHAT[:2],
        {"role": "assistant", "content": [{"type": "tool-call", **call, "input": ARGUMENTS}]},
        {"role": "tool", "content": [{"type": "tool-result", **call, "output": output}]},
    ]
    answer = {"ai.response.toolCalls": text([{**call, "input": text(ARGUMENTS)}])}
    return {
        "ai.operationId": "ai.streamText.doStream",
        "ai.prompt.messages": text(messages[: seen + 1]),
        "ai.prompt.tools": [
            text({"name": "get_order", "description": "Finds an order.", "inputSchema": SCHEMA})
        ],
        **(answer if seen == 1 else {"ai.response.text": ANSWER}),
        **bare(seen),
    }


def inference_messages(messages):
    return [
        {"message": {**m, "tool_calls": [{"tool_call": c} for c in m.get("tool_calls", ())]}}
        for m in messages
    ]


def inference(seen, flatten=True):
    nested = {
        "input_messages": inference_messages(CHAT[: seen + 1]),
        "output_messages": inference_messages([CHAT[seen + 1]]),
        "tools": [{"tool": {"json_schema": text(TOOLS[0])}}],
        "model_name": REVISION,
        "invocation_parameters": text({"model": MODEL, "temperature": 0.2, "stream": True}),
        "token_count": {"prompt": 30, "completion": 5},
    }
    llm = dotted("llm", nested) if flatten else {"llm": nested}
    return {"openinference.span.kind": "LLM", **llm}


INFERENCE_TOOL = {
    "openinference.span.kind": "TOOL",
    "tool.name": "get_order",
    "input.value": repr(ARGUMENTS),
    "output.value": RESULT,
}


def typed(value):
    if isinstance(value, dict):
        return {"kvlistValue": {"values": pairs(value)}}
    if isinstance(value, list):
        return {"arrayValue": {"values": [typed(member) for member in value]}}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if value is None:
        return {}
    return {"doubleValue" if isinstance(value, float) else "stringValue": value}


def pairs(fields):
    return [{"key": key, "value": typed(value)} for key, value in fields.items()]


def otlp(flat, outer="resourceSpans", inner="scopeSpans", spell=str):
    converted = [
        {
            "traceId": spell(s["trace_id"]),
            "spanId": spell(s["span_id"]),
            "parentSpanId": spell(s["parent_span_id"] or ""),
            "name": s["name"],
            "startTimeUnixNano": str(s["start_time"]),
            "endTimeUnixNano": str(s["end_time"]),
            "attributes": pairs(s["attributes"]),
            "events": [{**e, "attributes": pairs(e["attributes"])} for e in s["events"]],
        }
        for s in flat
    ]
    resource = {"attributes": pairs({"service.name": "shop"})}
    return {outer: [{"resource": resource, inner: [{"spans": converted}]}]}


def in_base64(hexadecimal):
    return base64.b64encode(bytes.fromhex(hexadecimal)).decode()


def otlp_logs(events, as_body):
    records = [
        {
            "traceId": TRACE,
            "spanId": f"{number:016x}",
            "eventName": name,
            **({"body": typed(fields)} if as_body else {"attributes": pairs(fields)}),
        }
        for number, seen in ((2, 1), (4, 3))
        for name, fields in events(seen)
    ]
    return {"resourceLogs": [{"scopeLogs": [{"logRecords": records}]}]}


def jaeger(flat):
    def tags(fields):
        return [{"key": key, "value": value} for key, value in fields.items()]

    converted = [
        {
            "traceID": TRACE.lstrip("0"),
            "spanID": s["span_id"],
            "operationName": s["name"],
            "references": [{"refType": "CHILD_OF", "spanID": s["parent_span_id"]}]
            * bool(s["parent_span_id"]),
            "startTime": s["start_time"] // 1000,
            "duration": (s["end_time"] - s["start_time"]) // 1000,
            "tags": tags(s["attributes"]),
            "logs": [
                {"fields": tags({"event": e["name"], **e["attributes"]})} for e in s["events"]
            ],
            "processID": "p1",
        }
        for s in flat
    ]
    trace = {"traceID": TRACE, "spans": converted, "processes": {"p1": {"serviceName": "shop"}}}
    return {"data": [trace], "errors": None}


def iso(seconds):
    return datetime.fromtimestamp(START_S + seconds, UTC).isoformat()


def console(flat):
    return [
        {
            "name": s["name"],
            "context": {"trace_id": "0x" + TRACE, "span_id": "0x" + s["span_id"]},
            "parent_id": s["parent_span_id"] and "0x" + s["parent_span_id"],
            "start_time": iso(s["start_time"] // 10**9 - START_S),
            "end_time": iso(s["end_time"] // 10**9 - START_S),
            "status": {"status_code": "UNSET"},
            "attributes": s["attributes"],
        }
        for s in flat
    ]


def completion(seen):
    usage = {"prompt_tokens": 30, "completion_tokens": 5}
    return {"model": REVISION, "choices": [{"message": CHAT[seen + 1]}], "usage": usage}


def observations():
    def row(name, kind, start, **fields):
        times = {"startTime": iso(start), "endTime": iso(start + 1)}
        ids = {"id": f"o{start}", "traceId": TRACE, "parentObservationId": None}
        return {**ids, "name": name, "type": kind, **times, "level": "DEFAULT", **fields}

    def generation(seen):
        return row(
            "answer",
            "GENERATION",
            2 * seen - 1,
            input={"messages": CHAT[: seen + 1], "tools": TOOLS},
            output=CHAT[seen + 1],
            model=REVISION,
            metadata={"ls_model_name": MODEL},
            modelParameters={"temperature": "0.2", "max_tokens": "Infinity"},
            usageDetails={"input": 20, "input_cached_tokens": 10, "output": 5, "total": 35},
        )

    given = {"args": [], "kwargs": ARGUMENTS}
    return [generation(3), row("get_order", "TOOL", 3, input=given, output=RESULT), generation(1)]


LANGFUSE_TRACE = {"id": TRACE, "timestamp": iso(0), "name": "support", "public": False}


def blob(row):
    snake = {"".join("_" + c.lower() if c.isupper() else c for c in k): v for k, v in row.items()}
    times = {key: snake[key][:19].replace("T", " ") for key in ("start_time", "end_time")}
    payloads = {key: text(snake[key]) for key in ("input", "output")}
    return {**snake, **times, **payloads, "trace_name": "support"}


def runs(inputs, outputs, extra=None):
    def run(number, name, kind, start, end, **fields):
        times = {"start_time": iso(start)[:19], "end_time": iso(end)[:19]}
        ids = {"id": f"r{number}", "trace_id": "r1", "parent_run_id": "r1" if number > 1 else None}
        return {**ids, "name": name, "run_type": kind, **times, **fields}

    def llm(number, seen):
        fields = {"inputs": inputs(seen), "outputs": outputs(seen), "extra": extra}
        return run(number, "model", "llm", 2 * seen - 1, 2 * seen, **fields)

    return [
        run(1, "support", "chain", 0, 7, inputs={"question": QUESTION}, outputs={"output": ANSWER}),
        llm(2, 1),
        run(3, "get_order", "tool", 3, 4, inputs=ARGUMENTS, outputs={"output": RESULT}),
        llm(4, 3),
    ]


SETTINGS = {"model": MODEL, "temperature": 0.2}
OPENAI_RUNS = runs(lambda n: {"messages": CHAT[: n + 1], "tools": TOOLS, **SETTINGS}, completion)
LANGCHAIN_RUNS = runs(
    lambda n: {"messages": [LANGCHAIN[: n + 1]]},
    lambda n: {
        "generations": [[{"message": LANGCHAIN[n + 1]}]],
        "llm_output": {"model_name": REVISION, "token_usage": completion(n)["usage"]},
    },
    {"invocation_params": {"_type": "chat", "tools": TOOLS, **SETTINGS}},
)
ANTHROPIC_RUNS = runs(
    lambda n: {"system": SYSTEM, "messages": ANTHROPIC[:n], "tools": ANTHROPIC_TOOLS, **SETTINGS},
    lambda n: {
        **ANTHROPIC[n],
        "model": REVISION,
        "usage": {"input_tokens": 10, "cache_read_input_tokens": 20, "output_tokens": 5},
    },
)
RESPONSES_RUNS = runs(
    lambda n: {
        "instructions": SYSTEM,
        "input": ITEMS[:n],
        "tools": [{"type": "function", **FUNCTION}, {"type": "web_search"}],
        **SETTINGS,
    },
    lambda n: {
        "model": REVISION,
        "output": [{"type": "reasoning", "summary": []}, ITEMS[n]],
        "usage": {"input_tokens": 30, "output_tokens": 5},
    },
)


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def posts_and_patches():
    patches = [{key: run[key] for key in ("id", "outputs", "end_time")} for run in LANGCHAIN_RUNS]
    posts = [without(run, "outputs", "end_time", "trace_id") for run in LANGCHAIN_RUNS]
    return patches + posts


TRANSCRIPTS = {
    "openai": [{"messages": CHAT, "tools": TOOLS, **SETTINGS}],
    "anthropic": [{"system": SYSTEM, "messages": ANTHROPIC, "tools": ANTHROPIC_TOOLS, **SETTINGS}],
    "responses-items": [{"messages": [CHAT[0], *ITEMS], "tools": TOOLS, **SETTINGS}],
    "function-call": [
        {
            "messages": [
                *CHAT[:2],
                {"role": "assistant", "function_call": CALL["function"]},
                {"role": "function", "name": "get_order", "content": RESULT},
                CHAT[4],
            ],
            "functions": [FUNCTION],
            **SETTINGS,
        }
    ],
}
_DETAILS = "gen_ai.client.inference.operation.details"
_VERCEL_TOOL = {
    "ai.operationId": "ai.toolCall",
    "ai.toolCall.name": "get_order",
    "ai.toolCall.args": text(ARGUMENTS),
    "ai.toolCall.result": text(RESULT),
}
TRACES = {
    "flat": spans(current),
    "flat-wrapped": [{"spans": spans(current)}],
    "console": console(spans(current)),
    "otlp": [otlp(spans(current))],
    "otlp-a-span-a-line": [otlp([s]) for s in spans(current)],
    "tempo": [otlp(spans(numbered), "batches", "instrumentationLibrarySpans", in_base64)],
    "tempo-v2": [{"trace": otlp(spans(numbered))}],
    "jaeger": [jaeger(spans(numbered))],
    "details-log": [
        otlp_logs(lambda seen: [(_DETAILS, current(seen))], as_body=False),
        otlp(spans(bare)),
    ],
    "adk": spans(adk, without(TOOL_SPAN, "gen_ai.tool.call.id")),
    "vercel": [otlp(spans(vercel, _VERCEL_TOOL))],
    "openinference": [otlp(spans(inference, INFERENCE_TOOL))],
    "phoenix": [{"data": console(spans(lambda n: inference(n, False), INFERENCE_TOOL))}],
    "langfuse-download": [{"trace": LANGFUSE_TRACE, "observations": observations()}],
    "langfuse-trace-api": [{**LANGFUSE_TRACE, "observations": observations()}],
    "langfuse-list-apis": [{"data": observations(), "meta": {}}, {"data": [LANGFUSE_TRACE]}],
    "langfuse-blob": [blob(row) for row in observations()],
    "langsmith-langchain": LANGCHAIN_RUNS,
    "langsmith-openai": [{"runs": OPENAI_RUNS}],
    "langsmith-anthropic": ANTHROPIC_RUNS[::-1],
    "langsmith-responses": RESPONSES_RUNS,
    "langsmith-nested": [{**OPENAI_RUNS[0], "child_runs": OPENAI_RUNS[1:]}],
    "langsmith-patches": posts_and_patches(),
}
# These conventions have no place for tool definitions.
EVENT_TRACES = {
    "content-events": [otlp(spans(bare, events=whole_events))],
    "message-events": [otlp(spans(bare, events=message_events))],
    "message-logs": [otlp(spans(bare)), otlp_logs(message_events, as_body=True)],
    "jaeger-logs": [jaeger(spans(bare, events=bedrock_events))],
}
SAMPLES = TRANSCRIPTS | TRACES | EVENT_TRACES


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


ROOT = span(1, None, "support", 0, 20, {})
FAILED = {"code": "STATUS_CODE_ERROR", "message": "Too busy"}


def tool(name="get_order", **attributes):
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, **attributes}


def kinds(run):
    return [step.kind for step in run.steps]


TRIALS = [{"trial": trial, "messages": CHAT} for trial in range(3)]
