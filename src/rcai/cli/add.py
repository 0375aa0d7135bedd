"""The command that stores a user's controller."""

from typing import Annotated, Any

import typer

from rcai.cli import options as shared
from rcai.cli import setting_options
from rcai.cli.kept import say_what_is_kept
from rcai.cli.output import say, warn
from rcai.hints import command
from rcai.tasks import DEFAULT

_SETTINGS = setting_options.of_the_task()


@shared.taking(setting_options.annotations(_SETTINGS))
def add(
    controller: Annotated[str, typer.Argument(help="A function (obs, key) → action.", metavar="FILE.py:FUNCTION")],
    env: shared.Env = None,
    name: shared.Name = None,
    dir: shared.Dir = shared.RESULTS,
    **more: Any,
) -> None:
    """Keep a controller of your own as a variant, to evaluate beside the agents.

    \b
    rcai add pid.py:act --env drone.py:Drone --name pid
    """
    from rcai.store.folder import Folder
    from rcai.training.add import plan_controller, store_controller

    folder = Folder(dir)
    plan = plan_controller(folder, controller, env or DEFAULT, name, setting_options.values(_SETTINGS, more))
    added = store_controller(folder, plan)
    say_what_is_kept(dir, [added])
    say(f"Added {added}. Next: {command(dir, 'robustness')}")
    for note in plan.notes:
        warn(note)
