from rcai.training.train import Trained  # noqa: F401
