# alias
# ruff: noqa
from rcai.stats.diagnostics import mixed_code
