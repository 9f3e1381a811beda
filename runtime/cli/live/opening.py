"""Beginning a run at the prompt: for a blueprint that was given no task, and after `/new`."""

from pathlib import Path
from typing import Any

from msgspec.structs import asdict

from tickwork.blueprints.blueprint import Blueprint
from tickwork.runtime.cli.live import mentions, slash
from tickwork.runtime.cli.live.keyboard import Keyboard
from tickwork.runtime.cli.start_options import Start
from tickwork.runtime.cli.terminal import echo, note, styled, write
from tickwork.runtime.core.launching import Options
from tickwork.runtime.errors import Conflict, UsageError
from tickwork.runtime.run import Run, state_of
from tickwork.runtime.threads import in_thread
from tickwork.runtime.world import World

HINT = "Type the task, or /help. Ctrl-D leaves."


async def ask_and_spawn(world: World, blueprint: Blueprint, start: Start) -> Run:
    """Start a run on the task that the person types. Ctrl-D raises `EOFError`."""
    options = start.options
    keyboard = Keyboard(Path(options.get("workdir") or ".").expanduser())
    keyboard.hint(HINT)
    with keyboard.opened():
        while True:
            text = await keyboard.message()
            if not (text and text.strip()):
                continue
            write([echo("> ", text)])
            try:
                command = slash.parse(text)
                if command:
                    write(
                        [
                            *await slash.obey_before_start(*command, world, blueprint, options),
                            styled(),
                        ]
                    )
                    continue
                task = await in_thread(
                    mentions.with_files, slash.as_text(text), keyboard.folder, keyboard.pasted
                )
                write(task.receipt())
                given = options | Options(files=task.files)
                return await world.spawn(blueprint, task.text, start.inputs, id=start.id, **given)
            except Conflict:  # No other task would get the id that was asked for.
                raise
            except UsageError as error:
                keyboard.put_back(text)
                note(str(error), fg="red")


async def spawn_another(world: World, earlier: Run) -> Run:
    """Start a run with the blueprint, the inputs and the options of an earlier one."""
    state = await state_of(earlier)
    origin = state.root.origin
    blueprint = (await earlier.blueprints())[origin.blueprint]
    options: Any = {
        name: value
        for name, value in asdict(state.launch).items()
        if value and name in Options.__annotations__ and name != "record"
    }
    options |= {"metadata": state.metadata, "limits": state.root.budgets[0].limits}
    return await ask_and_spawn(world, blueprint, Start("", dict(origin.inputs), None, options))
