"""An assistant that remembers each user between conversations, and can be made to forget one.

python examples/assistant_memory.py ana "I am vegetarian. Please remember that."
python examples/assistant_memory.py ana "What should I cook tonight?"
python examples/assistant_memory.py ana --show
python examples/assistant_memory.py ana --forget
"""

import argparse
import sys

from tickwork import Blueprint, SyncWorld, TickworkError

ASSISTANT = Blueprint.from_toml("""
[agent]
name = "assistant"

[context.regions]
profile = { kind = "hashmap", scope = "store", per = "user", description = "Facts about the user" }

[stages.help]
system_prompt = "Help the user. Keep lasting facts about them in the profile, under one key each."
available_tools = ["context_write", "context_delete"]
nudge.enabled = false
""")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("user")
    action = parser.add_mutually_exclusive_group(required=True)
    action.add_argument("message", nargs="?")
    action.add_argument("--show", action="store_true", help="print what is remembered")
    action.add_argument("--forget", action="store_true", help="erase the user's memory and runs")
    parser.add_argument("--config", help="a config.toml; without one, a provider's key is enough")
    given = parser.parse_args()

    with SyncWorld(given.config, store="assistant.db") as world:
        profile = world.memory("assistant", "profile", per=given.user)
        if given.show:
            for entry in profile.entries():
                print(f"{entry.key}: {entry.text}")
        elif given.forget:
            world.erase(given.user)
        else:
            result = world.spawn(ASSISTANT, given.message, metadata={"user": given.user}).result()
            if result.status != "complete":
                sys.exit(result.error or result.reason)
            print(result.output)


if __name__ == "__main__":
    try:
        main()
    except TickworkError as error:
        sys.exit(str(error))
