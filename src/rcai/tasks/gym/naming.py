from rcai.tasks.gym.task import is_gym_class

is_host_class = is_gym_class
