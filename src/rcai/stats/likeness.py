# alias
# ruff: noqa
from rcai.stats.variants import has_eta, is_controller, minded_tail, task_of
