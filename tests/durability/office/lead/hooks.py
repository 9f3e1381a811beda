def render(ctx):
    return f"{len(ctx.entries)} postings held"


def on_write(ctx):
    return ctx.entry.text.replace("receipt", "r.")


def on_overflow(ctx):
    return [0] if ctx.entries else []


def on_stage_enter(ctx):
    return {"action": "modify", "value": {"tally": "opened"}}
