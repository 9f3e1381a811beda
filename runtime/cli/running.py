"""`run`."""

import click

from tickwork.runtime.cli.options import Start, json_option, launch_options
from tickwork.runtime.cli.outcome import finish
from tickwork.runtime.cli.worlds import execute, user_world
from tickwork.runtime.results import Result


@click.command()
@click.argument("blueprint")
@launch_options
@json_option
def run(blueprint: str, start: Start, as_json: bool) -> None:
    """Run BLUEPRINT: a file, a folder, or the name of an installed or bundled one."""

    async def work() -> Result:
        async with user_world() as world:
            run = await world.spawn(
                blueprint, start.task, start.inputs, id=start.id, **start.options
            )
            return await run.result()

    finish(execute(work()), as_json)
