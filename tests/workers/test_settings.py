import re
from pathlib import Path

from workers.limits import Limits
from workers.settings import Settings, load_settings


def test_the_manual_lists_every_setting_and_each_limits_default():
    manual = (Path(__file__).parents[2] / "docs" / "deploy.md").read_text()
    listed = {name.lower(): default.strip() for name, default in re.findall(r"^\| `([A-Z_]+)` \|(.*?)\|", manual, re.M)}
    assert set(listed) == set(Settings.model_fields)
    assert {name: float(listed[name]) for name in Limits.model_fields} == Limits().model_dump()


def test_a_flag_overrides_the_environment_which_overrides_the_default(monkeypatch):
    monkeypatch.setenv("KPUFORGE_CONCURRENCY", "7")
    assert load_settings(concurrency=None).concurrency == 7
    assert load_settings(concurrency=0).concurrency == 0
