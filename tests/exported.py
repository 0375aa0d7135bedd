"""Run an exported .npz file as a user would."""

import re

from support import ROOT


def documented_act(path):
    """The function `act` of docs/python.md, for the policy in this file."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    lines = next(block for block in blocks if "policy.npz" in block)
    exec(lines.replace('"policy.npz"', repr(str(path))), scope := {})
    return scope["act"]
