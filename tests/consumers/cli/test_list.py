from rich.cells import cell_len

from tests.support.scripted_runs import EPOCH_US, healthy, nested_run, store


def test_listed_ids_can_be_pasted_although_they_start_alike(command):
    scripts = [healthy(at=EPOCH_US) for _ in range(3)]
    store(*scripts)
    shown = [line.split()[0] for line in command("list").stdout.splitlines()[1:]]
    assert [command("show", key, "--json").lines[0]["id"] for key in shown] == [
        s.id for s in scripts
    ]


def test_list_applies_its_flags(command):
    first, second, third = healthy(tags={"a": "b=c"}), nested_run(), healthy("refund")
    store(first, second, third)

    def listed(*flags):
        return [line["id"] for line in command("list", "--json", *flags).lines]

    assert listed("--from-offset") == [first.id, second.id, third.id]
    assert listed("--from-offset", len(first.events)) == [second.id, third.id]
    assert listed("--from-offset", "latest") == listed("--since", "2999-01-01") == []
    assert listed("--name", "planner") == listed("--status", "failed") == [second.id]
    assert listed("--tag", "a=b=c") == listed("--limit", 1) == [first.id]
    assert listed("--tool", "refund", "--model", "gpt-4o*") == [third.id]
    assert listed("--text", "warm", "--until", "2999-01-01") == [second.id]
    assert "No run in the topic 'traces' matches" in command("list", "--name", "x").stderr


def test_list_fits_the_terminal_whatever_the_script(command):
    store(*(healthy(question="日本語" * 90, tags={"note": "x" * 200}) for _ in range(2)))
    assert max(map(cell_len, command("list").stdout.splitlines())) <= 120
