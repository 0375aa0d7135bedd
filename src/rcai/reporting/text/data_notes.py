# alias
# ruff: noqa
from rcai.reporting.checks import unnamed_scenarios
