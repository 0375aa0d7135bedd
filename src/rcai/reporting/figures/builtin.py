# alias
# ruff: noqa
from rcai.reporting.figures.selection import behaviour_figures
