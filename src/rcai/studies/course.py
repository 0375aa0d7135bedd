# alias
# ruff: noqa
from rcai.studies.search import known_course
