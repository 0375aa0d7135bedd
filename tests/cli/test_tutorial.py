"""The tutorial's commands, at a small size."""

import re
import shlex
import shutil

from support import ROOT, invoke

PAGE = (ROOT / "docs" / "tutorial.md").read_text()
SMALL = {
    "frontier": "--steps 300 --hidden 8 --seeds 2 --episodes 48",
    "train": "--steps 300 --hidden 8 --seeds 1",
    "certify": "--episodes 480",
}


def test_the_tutorial_runs_from_its_task_to_a_certified_controller(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "experiments" / "examples", tmp_path / "examples"))
    for line in re.findall(r"^rcai (.*)", PAGE, re.MULTILINE):
        # An agent that has hardly trained keeps only a looser limit.
        command, *words = shlex.split(line.replace("cost > 0", "cost > 5000"))
        result = invoke(command, *words, *SMALL.get(command, "").split())
        assert result.exit_code == 0, result.output

    for path in re.findall(r"`(results/\S+)`", PAGE):
        assert (tmp_path / "examples" / path).exists()
    exported = (tmp_path / "examples" / "battery.c").read_text()
    assert re.search(r"void rcai_act\(.*\)", PAGE)[0] in exported and "prices-2025.csv" in exported
