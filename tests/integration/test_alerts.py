"""The alert rules, under promtool."""

import subprocess
from pathlib import Path

import yaml

from deploy.stack.programs import find_program
from deploy.stack.prometheus import ALERT_RULES
from tests.support.compose import ROOT

CASES = Path(__file__).with_name("alert_cases.yml")


def promtool(*arguments: str | Path) -> None:
    result = subprocess.run([find_program("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_configuration_is_valid() -> None:
    promtool("check", "config", ALERT_RULES.with_name("prometheus.yml"))


def test_alerts_fire_when_they_should_and_only_then() -> None:
    promtool("test", "rules", CASES)


def test_every_alert_has_a_case_and_a_runbook_entry() -> None:
    (group,) = yaml.safe_load(ALERT_RULES.read_text())["groups"]
    alerts = {rule["alert"]: rule["annotations"]["runbook"] for rule in group["rules"] if "alert" in rule}
    assert alerts
    for name, runbook in alerts.items():
        page, _, anchor = runbook.partition("#")
        assert anchor == name.lower()
        assert f"\n### {name}\n" in (ROOT / page).read_text()
        assert name in CASES.read_text()
