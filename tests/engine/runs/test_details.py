import pytest

from replay_engine.errors import CorruptRunError
from replay_engine.runs.details import RunDetails
from replay_engine.runs.run import fold
from tests.support.scripted_runs import Script

NO_RESPONSE = "the source has no response for some model calls"


def imported(notes=(), details=None):
    start, *middle, end = Script().model("Hello.").end("Hello.").events
    start = start.model_copy(update={"origin": "otlp", "notes": tuple(notes)})
    return fold([start, *middle, end.model_copy(update={"details": details})])


def test_a_field_of_a_later_release_is_kept():
    details = RunDetails.parse('{"utc_offset":3600}', '{"later":{"a":[1]}}')
    assert details.utc_offset == 3600
    assert details.dumps() == '{"utc_offset":3600,"later":{"a":[1]}}'


def test_text_that_utf_8_cannot_hold_comes_back():
    details = RunDetails(issued=("\ud800",))
    assert RunDetails.parse(details.dumps()) == details


@pytest.mark.parametrize(
    "text",
    ["{", "[1]", '{"left_after":"many"}', '{"plan":{"replay_id":"r","options":{"repeat":2}}}'],
)
def test_malformed_details_are_a_corrupt_run(text):
    with pytest.raises(CorruptRunError, match="details cannot be read"):
        RunDetails.parse(text)


def test_what_an_import_lacked_does_not_depend_on_the_wording_of_its_notes():
    assert imported(["reworded"], '{"missing":["responses"]}').missing == ("responses",)
    assert imported([NO_RESPONSE], '{"missing":[]}').missing == ()


def test_an_import_by_the_first_release_says_what_it_lacked_in_its_notes():
    assert imported([NO_RESPONSE, "the source has no model name"]).missing == ("responses",)
