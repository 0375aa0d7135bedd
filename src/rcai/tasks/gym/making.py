from rcai.tasks.gym import PREFIX as PREFIX
