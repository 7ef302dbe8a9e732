import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine.runs.code import called_functions, code_in, written_calls


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("I will pay.\n<code>\npay(n=10)  # now\n</code>", "Paying.\n<code>pay( n = 10 )"),
        ("```py\nfinal_answer('Paid.')\n```", '```python\nfinal_answer(answer="It is paid.")\n```'),
        ('Action: pay\nAction Input: {"a": 1, "b": 2}', 'Action: pay\nAction Input: {"b":2,"a":1}'),
        ("```bash\r\nls -l  \r\n\r\n```", "So:\n```sh\nls -l\n```"),
        ("Plain words.", "```text\nOther words.\n```"),
    ],
)
def test_wording_and_layout_are_not_code(one, other):
    assert code_in(one) == code_in(other)


@pytest.mark.parametrize(
    "template",
    [
        "<code>pay(amount=N)</code>",
        "<code>final_answer(pay(N))</code>",
        "<execute_bash>rm -r N</execute_bash>",
        "```sql\nDELETE FROM orders WHERE id = N\n```",
        "Action: pay\nAction Input: N\nObservation:",
        "Action 1: Search[N]",
        'Action:\n{"name": "pay", "arguments": {"amount": N}}',
        '<tool_call>{"name": "pay", "arguments": {"amount": N}}</tool_call>',
        "<function=pay><parameter=amount>N</parameter></function>",
        '[[ ## next_tool_name ## ]]\npay\n[[ ## next_tool_args ## ]]\n{"amount": N}',
    ],
)
def test_another_value_is_other_code(template):
    assert code_in(template.replace("N", "10")) != code_in(template.replace("N", "9999"))


def test_only_functions_from_outside_the_code_are_called():
    code = "<code>import re\ndef twice(x): return pay(x)\nprint(twice(1), re.sub('\\d', '', ''))"
    assert called_functions(code) == ["pay"]


PIECES = ["<code>", "```", "py\n", "Action:", " pay", "(", ")", "{", "}", "\\", '"', "\n", "\0"]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_can_be_read(text):
    assert isinstance(code_in(text), str)
    assert all(call.name for call in written_calls(text))
    assert all(name.isidentifier() for name in called_functions(text))
