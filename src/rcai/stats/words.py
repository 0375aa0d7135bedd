# alias
# ruff: noqa
from rcai.stats.formatting import PLAIN as PLAIN, Words as Words
