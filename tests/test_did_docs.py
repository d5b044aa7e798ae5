"""The code in docs/did.md."""

from test_vignettes import ROOT, run_python_blocks


def test_the_page_works_as_written():
    assert run_python_blocks((ROOT / "docs/did.md").read_text("utf-8"))["did"].nobs == 6000
