"""The exit status of `train --limit`."""

import pytest
from support import invoke

TINY = ["--env", "lqg", "--env-param", "max_steps_in_episode=3", "--seeds", 1, "--steps", 60, "--hidden", 4]


@pytest.mark.parametrize(("bound", "status"), [(-1, 3), (1e9, 0)])
def test_train_exits_with_3_if_no_agent_keeps_its_limit(tmp_path, bound, status):
    trained = invoke("train", *TINY, "--limit", f"mean(cost) <= {bound}", "--dir", tmp_path)
    assert trained.exit_code == status, trained.output
