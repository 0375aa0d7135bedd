# alias
# ruff: noqa
from rcai.stats.variants import limits_of
from rcai.stats.diagnostics import limit_warnings
