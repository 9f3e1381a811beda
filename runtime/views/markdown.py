"""How the terminal and the console read a model's Markdown."""

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline


def markdown_parser(*rules: str) -> MarkdownIt:
    """Return a parser with these extra rules, which loses no text that could be code.

    HTML stays text, as the <T> of List<T> must, and so do the underscores of __init__.py.
    """
    parser = MarkdownIt("commonmark", {"html": False})
    parser.inline.ruler.before("emphasis", "underscore", _underscore)
    return parser.enable(rules).disable(["reference", "entity"])


def _underscore(state: StateInline, silent: bool) -> bool:
    if state.src[state.pos] != "_":
        return False
    if not silent:
        state.pending += "_"
    state.pos += 1
    return True
