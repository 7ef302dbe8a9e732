import pytest
from hypothesis import given
from hypothesis import strategies as st

from replay_engine import agent, configure, flush, replay_run, track_state
from replay_engine.doctor.history import HistoryRates
from replay_engine.rules import Rules
from replay_engine.store import reader
from replay_engine.store.history import HistoryIndex, observations
from tests.support import orders
from tests.support.orders import doing, get_cart, get_order, recorded_runs, refund, think
from tests.support.scripted_runs import Script


@pytest.fixture(autouse=True)
def world(monkeypatch):
    monkeypatch.setattr(orders, "world", {"A1": {"total": 10}, "B2": {"total": 20}})


def after_setting(order, total, **tags):
    act = doing((get_order, order), **tags)
    return lambda: (orders.world.update({order: {"total": total}}), act())


def borrowing(run, *calls, **options):
    return replay_run(run, doing(*calls), **{"on_miss": "history"} | options).candidate


def test_a_read_gets_the_answer_that_other_runs_got():
    run, *_ = recorded_runs(doing((get_order, "A1")), *[doing((get_order, "B2"))] * 2)

    candidate = borrowing(run, (get_order, "B2"))

    assert (candidate.output, candidate.steps[0].source) == ([{"total": 20}], "history")
    assert orders.executed == []


def test_a_repeated_read_gets_the_answer_of_its_own_run_even_with_no_log():
    (run,) = recorded_runs(doing((get_order, "A1")))
    configure(log="elsewhere.db")

    candidate = borrowing(run, (get_order, "A1"), (get_order, "A1"))

    assert [step.source for step in candidate.steps] == ["log", "history"]


def test_a_recorded_exception_is_borrowed_too():
    run, _ = recorded_runs(doing((get_order, "A1")), doing((get_order, "Z9")))

    assert borrowing(run, (get_order, "Z9")).output == ["KeyError: 'Z9'"]


def test_nothing_is_borrowed_if_one_answer_of_many_disagrees():
    others = [after_setting("B2", total) for total in (20, 20, 21, 20)]
    run, *_ = recorded_runs(doing((get_order, "A1")), *others)

    assert "History has different answers" in borrowing(run, (get_order, "B2")).stop.message


def test_history_by_keeps_to_the_runs_with_the_same_tag():
    others = [after_setting("B2", 1, shop="north"), after_setting("B2", 2, shop="south")]
    run, untagged, *_ = recorded_runs(
        doing((think, "x"), shop="south"), doing((think, "x")), *others
    )

    assert borrowing(run, (get_order, "B2"), history_by="shop").output == [{"total": 2}]
    assert borrowing(untagged, (get_order, "B2"), history_by="shop").stop.kind == "miss"


def test_a_write_is_never_borrowed():
    run, _ = recorded_runs(doing((get_order, "A1")), doing((refund, "B2", 5)))

    assert borrowing(run, (refund, "B2", 5)).stop.kind == "miss"


def test_after_its_own_write_the_candidate_borrows_only_what_that_cannot_have_changed():
    orders.world["U7"] = {"orders": ["A1"]}
    reads = [(get_order, "A1"), (get_order, "U7"), (get_cart,), (get_order, "B2"), (think, "A1")]
    run, _ = recorded_runs(doing((refund, "A1", 5)), doing(*reads))

    candidate = borrowing(run, (refund, "A1", 5), *reads, on_miss="history,error")

    sources = [step.source for step in candidate.steps[1:]]
    assert sources == ["error", "error", "error", "history", "history"]


def test_an_answer_from_after_another_runs_write_is_not_lent():
    run, _ = recorded_runs(doing((think, "x")), doing((refund, "B2", 5), (get_order, "B2")))

    assert "its own run had changed" in borrowing(run, (get_order, "B2")).stop.message


def test_a_read_is_not_lent_to_a_run_that_acts_for_someone_else():
    def shopper(user, *calls):
        @agent(name="orders")
        def act():
            track_state("user", lambda: user, lambda _: None)
            return [call() for call in calls]

        return act

    ada, bob, _ = recorded_runs(shopper("ada"), shopper("bob"), shopper("ada", get_cart))

    assert replay_run(ada, shopper("ada", get_cart), on_miss="history").candidate.output == [
        ["tea"]
    ]
    assert (
        replay_run(bob, shopper("bob", get_cart), on_miss="history").candidate.stop.kind == "miss"
    )


def test_the_log_is_read_once_for_any_number_of_misses_and_again_when_it_grows(monkeypatch):
    run, _ = recorded_runs(doing((think, "x")), doing((get_order, "B2")))
    scans, scan = [], reader.scan
    monkeypatch.setattr(reader, "scan", lambda *given: scans.append(1) or scan(*given))

    for _ in range(3):
        assert borrowing(run, *[(get_order, "B2")] * 5).status == "ok"
    assert len(scans) == 1

    after_setting("B2", 99)()
    assert flush()
    assert borrowing(run, (get_order, "B2")).stop.kind == "miss"


CALLS = st.tuples(st.sampled_from(["read", "write"]), st.sampled_from("AB"), st.integers(0, 1))


@given(st.lists(st.lists(CALLS, max_size=4), min_size=1, max_size=5))
def test_doctors_rates_are_those_of_an_index_that_lacks_each_run_in_turn(calls_of_runs):
    runs, rates = [], HistoryRates(None)
    for calls in calls_of_runs:
        script = Script()
        for effect, order, answer in calls:
            script.tool(effect, {"order_id": order}, answer, effect=effect)
        runs.append(script.end().run)
        rates.add(runs[-1])
    calls = answered = right = 0
    for hidden in runs:
        index = HistoryIndex(Rules(), None, (run for run in runs if run is not hidden))
        for one in observations(hidden, Rules(), None):
            digests, outcome = index.precedent(one.key)
            lent = len(digests) == 1 and outcome is not None and not one.is_stale
            calls, answered = calls + 1, answered + lent
            right += lent and outcome.result.value == one.step.result

    assert rates.rates() == ([("read", calls, answered, right)] if calls else [])
