import re

import pytest

from kensa.core.errors import UsageError
from kensa.core.settings import load_settings, parse_marker


@pytest.fixture
def configured(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def configure(text, flags=None, encoding="utf-8"):
        (tmp_path / "pyproject.toml").write_text(f"[tool.kensa]\n{text}", encoding=encoding)
        return load_settings(flags)

    return configure


def test_flags_outrank_variables_which_outrank_the_file(configured, monkeypatch):
    monkeypatch.setenv("KENSA_RETRIES", "4")
    monkeypatch.setenv("KENSA_WORKERS", "5")
    settings = configured("retries = 1\nworkers = 1\nmax_cost = 1", {"workers": "6"})
    assert (settings.max_cost_usd, settings.retries, settings.workers) == (1, 4, 6)


def test_settings_as_people_type_them(configured, monkeypatch):
    monkeypatch.setenv("KENSA_STRICT", " Yes ")
    text = 'Trial-Timeout = "9"\r\nisolation = "Spawn"\r\npaths = "evals"'
    settings = configured(text, encoding="utf-8-sig")
    assert (settings.trial_timeout_s, settings.isolation) == (9, "spawn")
    assert (settings.paths, settings.strict) == (["evals"], True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min_pass_rate = 80", "min_pass_rate must be a rate from 0 to 1, such as 0.8, not 80"),
        ("max_cost = nan", "max_cost must be US dollars above 0"),
        ("trial_timeout = inf", "trial_timeout must be a number of seconds"),
        ("trials = true", "trials must be a whole number"),
        ("workers = 0", "workers must be auto or a whole number"),
        ("prices.m = { input = 1 }", "prices.m must be US dollars per million tokens"),
        ("prices.m = { input = -1, output = 1 }", "prices.m must be US dollars"),
        ("redact = ['(']", "'(' is no valid pattern"),
        ("trials = ", "Cannot read pyproject.toml: Invalid value (at"),
    ],
)
def test_a_bad_value_is_named_with_its_place(configured, text, message):
    with pytest.raises(UsageError, match=re.escape(message)):
        configured(text)


@pytest.mark.parametrize("arguments", [{"trials": 0}, {"trials": "5"}, {"serial": "no"}])
def test_a_bad_marker_value_is_refused(arguments):
    with pytest.raises(UsageError, match="must be"):
        parse_marker((), arguments)
