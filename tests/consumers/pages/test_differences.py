import re

from hypothesis import example, given, settings
from hypothesis import strategies as st

from replay_engine.consumers.pages.differences import compare_fields, compare_words
from replay_engine.consumers.pages.links import ServerLinks
from replay_engine.consumers.pages.views import AttemptDetails, comparison_view
from replay_engine.diffing.verdicts import diff_runs
from replay_engine.results.tally import CurrentVerdict
from tests.support.scripted_runs import Script

values = st.recursive(
    st.none() | st.booleans() | st.sampled_from([0, 1, 1.0, "", "a"]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("a/"), inner),
    max_leaves=6,
)
texts = st.lists(st.sampled_from(["a ", "the ", "refund ", "\n", "10", ", ", "x" * 200])).map(
    "".join
)


def of_kind(kind, spans):
    return [span.text for span in spans if span.kind == kind]


@given(texts | st.text(), texts | st.text())
def test_the_spans_of_each_side_are_its_text_and_what_is_unmarked_is_shared(old, new):
    left, right = compare_words(old, new)
    assert ["".join(span.text for span in side) for side in (left, right)] == [old, new]
    shared = ["".join(s.text for s in side if s.kind != "changed") for side in (left, right)]
    assert shared[0] == shared[1]


def test_only_the_words_that_differ_are_marked():
    left, right = compare_words("Refund 10 dollars to Ann.", "Refund 9999 dollars to Ann today.")
    assert [text.strip() for text in of_kind("changed", left)] == ["10"]
    assert [text.strip() for text in of_kind("changed", right)] == ["9999", "today"]


def test_shared_text_far_from_a_change_is_a_gap():
    filler = "Follow the policy. " * 100
    left, _ = compare_words(f"{filler}Be kind. {filler}", f"{filler}Be brief. {filler}")
    assert [span.kind for span in left] == ["gap", "same", "changed", "same", "gap"]


def test_changes_far_apart_in_a_long_text_are_still_found_word_by_word():
    lines = [f"Rule {number} says to check the order twice.\n" for number in range(400)]
    edited = [
        line.replace("twice", "once") if n in (3, 390) else line for n, line in enumerate(lines)
    ]
    _, right = compare_words("".join(lines), "".join(edited))
    assert of_kind("changed", right) == ["once", "once"]


def test_fields_are_paired_by_path_and_types_are_told_apart():
    fields = compare_fields(
        {"a": {"b/c": 1, "same": 1.0}, "flag": True, "id": "7", "gone": None, "list": [1]},
        {"id": 7, "flag": 1, "a": {"same": 1, "b/c": 2}, "list": [1, 2]},
    ).shown
    changed = {
        field.path: [side and side[0].text for side in (field.recorded, field.candidate)]
        for field in fields
        if field.changed
    }
    assert changed == {
        "/a/b~1c": ["1", "2"],
        "/flag": ["true", "1"],
        "/id": ['"7"', "7"],
        "/gone": ["null", None],
        "/list/1": [None, "2"],
    }


def test_an_unchanged_member_is_one_field_unless_it_only_looks_unchanged():
    fields = compare_fields({"a": [{"b": 1}], "c": [1]}, {"a": [{"b": 1}], "c": [True]}).shown
    assert [(field.path, field.changed) for field in fields] == [("/a", False), ("/c/0", True)]


def test_a_changed_field_is_shown_however_many_unchanged_ones_come_first():
    fields = compare_fields([*range(5000), "old"], [*range(5000), "new"])
    assert fields.shown[-1].path == "/5000"
    assert len(fields.shown) + fields.more_same == 5001


def packing(items):
    return Script().tool("pack", {"items": items}).end().run


def test_one_inserted_list_item_is_one_change_on_the_page_among_its_unchanged_neighbours():
    items = ["hat", "map", "pen", "tent"]
    recorded, candidate = packing(items), packing(["rope", *items])
    result = diff_runs(recorded, candidate)
    attempt = AttemptDetails(
        CurrentVerdict(result.event, result.divergences), recorded, candidate, ""
    )

    html = comparison_view(attempt, None, ServerLinks()).html

    assert [one.path for one in result.divergences] == ["/items/0"]
    assert html.count("pair leaf differs") == 1
    assert re.findall("<(ins|del)>.*?([a-z]+)", html) == [("ins", "rope")]
    assert [html.count(f">{item}<") for item in items] == [2] * 4
    indexes = re.findall(
        r'data-side="(\w+)"><div class="field">\s*<div class="mono">items.<wbr>(\d)', html
    )
    assert [index for side, index in indexes if side == "candidate"] == list("01234")
    assert [index for side, index in indexes if side == "recorded"][1:] == list("0123")


@settings(max_examples=300)
@given(st.lists(values, max_size=4), st.lists(values, max_size=4))
@example([float("nan"), 1], [float("nan"), 2])
def test_the_page_and_the_verdict_agree_on_the_changed_paths(old, new):
    fields = compare_fields({"items": old}, {"items": new}).shown
    divergences = diff_runs(packing(old), packing(new)).divergences
    assert [one.path for one in fields if one.changed] == [one.path for one in divergences]
