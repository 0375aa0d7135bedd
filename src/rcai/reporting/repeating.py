# alias
# ruff: noqa
from rcai.reporting.commands import making
def repeating(variants, _, folder): return list(making(folder, variants[0]))
