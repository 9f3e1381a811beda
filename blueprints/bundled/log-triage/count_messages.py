"""The tool that a worker calls on its log file."""

from pathlib import Path

from tickwork import ToolContext, Workspace, load_module, tool

# A blueprint's folder is not on `sys.path`, so its other files are loaded by their paths.
counting = load_module(Path(__file__).with_name("counting.py"))


# `read_only` lets the tool run beside other calls, and again after a crash. `local` says that it
# sends nothing off the machine. The model sees the docstring, and every parameter but `context`.
@tool(read_only=True, local=True, needs="workdir")
def count_messages(context: ToolContext, path: str, top: int = 5) -> str:
    """Count the errors and warnings in a log file, most frequent first.

    Args:
        path: The log file.
        top: How many errors to list.
    """
    # A Workspace refuses any path outside the run's workdir.
    counts = counting.count_file(Workspace(context), path)
    if counts is None:
        return f"{path}: skipped, as it is not text."

    errors = counts.totals["error"]
    warnings = counts.totals["warning"]
    lines = [f"{path}: {counts.totals['lines']} lines, {errors} errors, {warnings} warnings."]
    for gap in counts.gaps:
        lines.append(f"Incomplete: {gap}.")
    lines += _most_frequent(counts.ranked("error"), "error", limit=max(top, 1))
    lines += _most_frequent(counts.ranked("warning"), "warning", limit=max(top // 2, 1))
    return "\n".join(lines)


def _most_frequent(ranked: list[tuple[str, int]], level: str, limit: int) -> list[str]:
    """Return a line for each of the first messages, and one that counts the rest."""
    lines = []
    for message, count in ranked[:limit]:
        lines.append(f"{count} x {level}: `{counting.shorten(message)}`")
    if len(ranked) > limit:
        lines.append(f"Not listed: {len(ranked) - limit} rarer kinds of {level}.")
    return lines
