from rcai.tasks.gym.trials import BRIEF as BRIEF
