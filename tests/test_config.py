"""A stored variant's settings, as typed attributes."""

from dataclasses import fields

import pytest

from rcai.config import Config
from rcai.learning import LEARNERS
from rcai.training.defaults import resolve


def test_every_attribute_is_a_declared_setting():
    declared = {name for learner in LEARNERS.values() for name in learner.Settings.model_fields}
    assert {field.name for field in fields(Config)} - declared == {"controller", "controller_hash"}


@pytest.mark.parametrize("algo", LEARNERS)
def test_a_record_reads_as_the_settings_that_made_it(algo):
    settings, _ = resolve({"algo": algo, "env": "hedge", "hidden": [3, 2]})
    config = vars(Config.of(settings.record()))
    assert {name: value for name, value in settings if name in config}.items() <= config.items()


def test_a_zero_is_kept_and_what_is_missing_is_off():
    config = Config.of({"gamma": 0.0, "limit": None, "of_a_users_learner": 1})
    assert (config.gamma, config.limit, config.steps, config.env_args) == (0, (), 0, {})
