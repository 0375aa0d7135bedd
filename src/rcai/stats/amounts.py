# alias
# ruff: noqa
from rcai.stats.formatting import amount as amount, estimate as estimate
