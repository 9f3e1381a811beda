"""Files on their way to a model: checked when they are given, and loaded for each request."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from tickwork.components.agent import RunState
from tickwork.components.entries import Entry
from tickwork.components.inference import ProviderError, Reply, Request
from tickwork.components.jobs import Command
from tickwork.components.media import PDF, Attachment, MediaRules
from tickwork.components.models import ModelInfo
from tickwork.components.plan import Facts
from tickwork.runtime.errors import UsageError
from tickwork.runtime.media.fitting import Unfit, Unreadable, fit, why_as_text
from tickwork.runtime.threads import in_thread

CACHE_BYTES = 32_000_000
# These patterns match how servers say that they take no such content. None has a code for it.
_REFUSES = r"(?is)(?=.*(not |n't |unsupported|unknown|only |should be)).*({})"
_NO_PDFS = _REFUSES.format(r"\bfile|pdf|document|content.{0,20}type")
_NO_IMAGES = _REFUSES.format(
    r"image (input|content)|image_url|input_image|support images|\bvision|multi-?modal"
)

Fitted = Attachment | str | Unfit


async def check(files: Sequence[Attachment], models: Iterable[ModelInfo]) -> None:
    """Refuse a user's files unless one of the blueprint's models can take them all."""
    problems = []
    for model in dict.fromkeys(models):
        problem = await in_thread(_problem, files, model)
        if not problem:
            return
        problems.append(problem)
    raise UsageError(problems[0] if problems else "this blueprint has no model to show files to")


async def check_message(
    command: Command, run: RunState, document: Callable[[str], Awaitable[bytes]]
) -> None:
    """Check a message's files against the run's models, which are read from the store."""
    blueprint = run.agents.get(command.agent, run.root).origin.blueprint
    facts = msgspec.json.decode(await document(run.prepared[blueprint]), type=Facts)
    await check(command.files, (model for some in facts.models.values() for model in some))


def _problem(files: Sequence[Attachment], model: ModelInfo) -> str | None:
    """Return why a model cannot take these files in one request, or None if it can."""
    rules = model.media
    room = model.context_window * 3 // 4
    names = ", ".join(file.name for file in files[:3])
    if len(files) > 3:
        names += " and the rest"
    if rules.load(files) > 1:
        return (
            f"{model.id} cannot take {names} together: the limits for one request are "
            f"{rules.count} files, {rules.pages} pages and {rules.total_bytes / 1e6:g} MB. "
            "Send fewer at once."
        )
    tokens = sum(map(rules.tokens, files))
    if tokens > room:
        return (
            f"{names} would take about {tokens} tokens, and {model.id} has room for {room}. "
            "Send less at once, or use a model with a larger window."
        )
    for file in files:
        fitted = _fit(file, rules)
        if isinstance(fitted, Unfit):
            return f"{model.id} cannot take {file.name}: {fitted}"
    return None


def _fit(file: Attachment, rules: MediaRules) -> Fitted:
    try:
        return fit(file, rules)
    except Unfit as problem:
        # The copy has no traceback, which would keep the file's bytes in memory.
        return type(problem)(str(problem))


class Loader:
    """Puts the bytes of a request's files into it. The latest files stay in memory."""

    def __init__(self, document: Callable[[str], Awaitable[bytes]]) -> None:
        self._document = document
        self._bytes = 0
        self._cache: dict[tuple[str, MediaRules], Fitted] = {}
        # The corrected rules of each model whose server has refused a kind of file.
        self._learned: dict[str, MediaRules] = {}

    async def complete(
        self, request: Request, rules: MediaRules, call: Callable[[Request], Awaitable[Reply]]
    ) -> Reply:
        """Make the call. If the server takes no such files, make it again without them."""
        model = request.model
        known = self._learned.get(model, rules)
        rules = known
        while True:
            warnings: list[str] = []
            messages = [
                await self._entry(entry, model, rules, warnings) if entry.files else entry
                for entry in request.messages
            ]
            try:
                reply = await call(replace(request, messages=tuple(messages)))
            except ProviderError as error:
                fewer = _without_refused(rules, messages, error)
                if fewer is None:
                    raise
                rules = fewer
                if request.memo:
                    request.memo.clear()
                image = _new_image(messages)
                if image and not rules.sees:
                    self._learned[model] = rules
                    raise ProviderError(f"{model} cannot take {image.name}. {error}") from None
            else:
                if rules is not known:  # Only success shows that the files were the cause.
                    self._learned[model] = rules
                return replace(reply, warnings=(*reply.warnings, *warnings))

    async def _entry(
        self, entry: Entry, model: str, rules: MediaRules, warnings: list[str]
    ) -> Entry:
        """Load an entry's files. One that the model cannot take becomes its text, or a note."""
        files = []
        notes = []
        for file in entry.files:
            fitted = await self._fitted(file, rules)
            if isinstance(fitted, Unfit):
                why = "this model cannot take it."
                if isinstance(fitted, Unreadable):
                    why = str(fitted)
                notes.append(f"{file.label} is not shown, since {why}")
                warnings.append(f"{model} was not shown {file.name}: {fitted}")
            elif isinstance(fitted, str):
                notes.append(f"{file.label} has this text:\n{fitted}\n[End of {file.name}]")
                if PDF in rules.types:
                    why = why_as_text(file, rules)
                    warnings.append(f"{model} got only the text of {file.name}: {why}")
            else:
                files.append(replace(fitted, name=file.name))
                if fitted.width != file.width and entry.kind == "result":
                    notes.append(f"[{file.name} is shown at {fitted.width}x{fitted.height}.]")
        parts = [entry.text, *notes] if entry.kind == "result" else [*notes, entry.text]
        return replace(entry, text="\n\n".join(parts), files=tuple(files))

    async def _fitted(self, file: Attachment, rules: MediaRules) -> Fitted:
        cache = self._cache
        key = (file.digest, rules)
        if key not in cache:
            whole = replace(file, data=await self._document(file.digest))
            fitted = await in_thread(_fit, whole, rules)
            if key not in cache:  # Another agent may have loaded the file meanwhile.
                cache[key] = fitted
                self._bytes += _size(fitted)
        found = cache.pop(key)
        cache[key] = found  # The most recently used file comes last.
        while self._bytes > CACHE_BYTES:
            self._bytes -= _size(cache.pop(next(iter(cache))))
        return found


def _size(fitted: Fitted) -> int:
    return 1000 + (fitted.size if isinstance(fitted, Attachment) else len(str(fitted)))


def _without_refused(
    rules: MediaRules, messages: Sequence[Entry], error: ProviderError
) -> MediaRules | None:
    """Return the rules without the kind of file that an error refuses, if it refuses one."""
    sent = [file for entry in messages for file in entry.files]
    if error.kind != "rejected" or rules.formula != "unknown":
        return None
    if any(file.is_pdf for file in sent) and re.match(_NO_PDFS, str(error)):
        return replace(rules, types=tuple(kind for kind in rules.types if kind != PDF))
    if sent and re.match(_NO_IMAGES, str(error)):
        return replace(rules, types=())
    return None


def _new_image(messages: Sequence[Entry]) -> Attachment | None:
    """Return an image that a user has sent since the model's last turn."""
    for entry in reversed(messages):
        if entry.kind == "assistant":
            break
        if entry.kind == "user" and entry.note != "notice":
            for file in entry.files:
                if not file.is_pdf:
                    return file
    return None
