"""Follows docs/debugging.md: runs its commands, applies its patches, and checks what it shows."""

from pathlib import Path

from tests.docs.reader import blocks, copy_example, execute, follow, patch
from tests.support.needs import ROOT


def test_the_page_leads_from_a_failed_run_to_a_suite_that_guards_the_fix():
    copy_example("walkthrough")
    buggy, ids = Path("orders.py").read_text(), {}

    for block in blocks(ROOT / "docs" / "debugging.md"):
        if block.file:
            Path(block.file).write_text(block.text)
        elif block.language == "diff":
            patch(block.text)
        elif block.language == "python":
            assert block.text in Path("test_orders.py").read_text()
        else:
            follow(block.text, ids)

    Path("orders.py").write_text(buggy)
    relapse = execute("pytest").stdout
    assert "1 failed, 2 passed" in relapse
    assert "TypeError: fromisoformat" in relapse
    assert "back_orders_are_watched" in relapse
