from pathlib import Path

from compiler.importers.op_table import render


def test_ops_page_is_what_the_tables_say():
    page = Path(__file__).parents[2] / "docs" / "ops.md"
    assert page.read_text() == render(), "run: python -m compiler.importers.op_table > docs/ops.md"
