"""The reference of the settings."""

import runpy
from pathlib import Path

from tstm.recipes.resolve import all_settings

DOCS = Path(__file__).parents[2] / "docs"


def test_the_page_is_up_to_date():
    fresh = runpy.run_path(str(DOCS / "make_settings.py"))["page"]()
    stale = "docs/settings.md is out of date. Make it anew: python docs/make_settings.py"
    assert (DOCS / "settings.md").read_text(encoding="utf-8") == fresh, stale


def test_every_setting_is_explained():
    assert [name for name, field in all_settings().items() if not field.description] == []
