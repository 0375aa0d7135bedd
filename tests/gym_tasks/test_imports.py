"""A package that was written for another Gymnasium is told so."""

import importlib

import pytest

from rcai.usercode.origins import cure_for


def test_the_cure_names_the_version_that_a_package_asks_for(tmp_path, monkeypatch):
    (tmp_path / "dated_tasks.py").write_text("import gymnasium.wrappers.compatibility")
    (about := tmp_path / "dated_tasks-1.0.dist-info").mkdir()
    requirements = "Requires-Dist: gymnasium-robotics (==1.2.2)\nRequires-Dist: gymnasium (==0.28.1)"
    (about / "METADATA").write_text(f"Name: dated-tasks\nVersion: 1.0\n{requirements}")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError) as raised:
        importlib.import_module("dated_tasks")
    assert "dated_tasks asks for gymnasium==0.28.1" in cure_for(raised.value)
    assert "Install" in cure_for(ModuleNotFoundError(name="no_such_package.part"))
