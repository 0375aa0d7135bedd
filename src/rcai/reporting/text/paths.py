# alias
# ruff: noqa
from rcai.reporting.text.documents import PathShortener
