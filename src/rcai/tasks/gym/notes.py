from rcai.tasks.gym.notices import ignores_seed as ignores_seed
from rcai.tasks.gym.notices import one_episode as one_episode
