"""A run at one step: what the model saw, and what was pending."""

from replay_engine.consumers.terminal.printer import Printer, Styled, as_arguments, as_call, as_json
from replay_engine.consumers.terminal.timeline import print_heading, print_reply, tokens
from replay_engine.consumers.text import one_line
from replay_engine.providers.neutral import Message, Reply
from replay_engine.runs.run import Run
from replay_engine.runs.snapshot import RunSnapshot
from replay_engine.runs.steps import ModelStep

_ROLE_STYLES = {"system": "yellow", "user": "green", "assistant": "magenta", "tool": "cyan"}
_LINES = 6


def print_state(printer: Printer, run: Run, snapshot: RunSnapshot) -> None:
    print_heading(printer, run)
    so_far = tokens(snapshot.usage) or "no token counts"
    printer.line(
        (f"As step {snapshot.step.index} of {len(run.steps)} began · {so_far} so far", "dim")
    )
    if (model_step := snapshot.model_step) is not None:
        _print_conversation(printer, model_step)
        if model_step is not snapshot.step:
            _section(printer, "It answered")
            print_reply(printer, ["  "], model_step.reply, _LINES)
    _section(printer, "Pending")
    for step in snapshot.in_flight:
        title: list[Styled] = [(step.name, "bold")]
        if not isinstance(step, ModelStep):
            title = as_call(step.name, step.arguments)
        printer.row(_label(f"step {step.index}"), *title, lines=_LINES)
    for call in snapshot.requested:
        printer.row(_label("not begun"), *as_call(call.name, call.arguments), lines=_LINES)
    if snapshot.state:
        _section(printer, "Tracked state")
        for name, value in snapshot.state.items():
            printer.row(_label(one_line(name, 30)), as_json(value), lines=_LINES)


def _print_conversation(printer: Printer, step: ModelStep) -> None:
    prompt = step.prompt
    _section(printer, f"What {one_line(step.model or 'the model')} saw at step {step.index}")
    if step.parameters:
        printer.row(_label("settings"), as_arguments(step.parameters))
    if prompt.tools:
        printer.row(_label("tools"), ", ".join(tool.name for tool in prompt.tools), lines=_LINES)
    system = [Message("system", prompt.system)] if prompt.system else []
    for message in (*system, *prompt.messages):
        _print_message(printer, message)


def _print_message(printer: Printer, message: Message) -> None:
    margin = _label(message.role, _ROLE_STYLES[message.role])
    if message.text or not (message.tool_calls or message.attachments):
        printer.row(margin, message.text or ("(empty)", "dim"), lines=_LINES)
        margin = _label("")
    for attachment in message.attachments:
        printer.row(margin, (attachment, "dim"))
        margin = _label("")
    for call in message.tool_calls:
        print_reply(printer, margin, Reply(tool_calls=(call,)), _LINES)
        margin = _label("")


def _section(printer: Printer, title: str) -> None:
    printer.gap()
    printer.line((title, "bold"))


def _label(text: str, style: str = "dim") -> list[Styled]:
    return [(f"  {text:<10} ", style)]
