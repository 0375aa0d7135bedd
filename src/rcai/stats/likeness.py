# alias
# ruff: noqa
from rcai.stats.variants import has_eta, is_controller, cvar_tail_of as minded_tail, task_of
