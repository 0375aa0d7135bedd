# alias
# ruff: noqa
from rcai.reporting.searches import follow_rename
