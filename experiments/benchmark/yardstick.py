"""One measure of cost for every runner. It needs NumPy alone, so that each peer's environment has it."""

import numpy as np


def mean_cost(act):
    """Pendulum-v1's mean cost over an even grid of starts, for `act`: observations [n, 3] → torques [..., n].

    Leading axes of the torques are agents, and then the observations have them too.
    """
    angle, speed = np.meshgrid((np.arange(50) + 0.5) / 25 * np.pi - np.pi, (np.arange(5) - 2) * 0.4)
    angle, speed, cost = angle.ravel(), speed.ravel(), 0.0
    for _ in range(200):
        torque = np.clip(act(np.stack([np.cos(angle), np.sin(angle), speed], -1).astype(np.float32)), -2, 2)
        cost = cost + ((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2
        speed = np.clip(speed + 0.05 * (15 * np.sin(angle) + 3 * torque), -8, 8)
        angle = angle + 0.05 * speed
    return float(cost.mean())
