"""Runs the tutorial's code and commands as they are written."""

import json
import re
import shlex
import sys
import urllib.request
from pathlib import Path

import pytest
from helpers import ROOT, serving

from zoo import cli

TEXT = (ROOT / "docs" / "tutorial.md").read_text()


def test_the_tutorial_runs_as_written(monkeypatch, capsys):
    env_source, usage_source = re.findall(r"```python\n(.*?)```", TEXT, re.S)
    *commands, server, request = map(shlex.split, re.findall(r"```sh\n(.*?)```", TEXT, re.S))
    Path("bakery.py").write_text(env_source)
    for command in commands:
        monkeypatch.setattr(sys, "argv", command)
        with pytest.raises(SystemExit) as exit_info:
            cli.main()
        assert not exit_info.value.code, capsys.readouterr()
    assert "careful has a higher CVaR(0.1) than bakery:today" in capsys.readouterr().out
    assert "<img" in Path("weeks.html").read_text()

    namespace = {}
    exec(usage_source, namespace)
    with serving(*server[1:]) as url:
        headers = {"Content-Type": "application/json"}
        http_request = urllib.request.Request(f"{url}/invocations", request[-1].encode(), headers)
        with urllib.request.urlopen(http_request) as response:
            predictions = json.load(response)["predictions"]
    assert predictions["action"][0] == pytest.approx(namespace["monday"], abs=1e-4)
    assert 0 < namespace["monday"][0] < 10
