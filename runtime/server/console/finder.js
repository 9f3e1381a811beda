// The answer to "why did it forget that?": when a phrase could be read, and what took it away.

import { button, h, paged } from "./dom.js";
import { entryPiece } from "./entry.js";
import { whole } from "./format.js";
import { lossKind, whyLost } from "./reasons.js";

function spansOf(seen) {
  const spans = [];
  seen.forEach((yes, index) => {
    if (yes && seen[index - 1]) spans.at(-1)[1] = index + 1;
    else if (yes) spans.push([index + 1, index + 1]);
  });
  return spans;
}

/** The loss that cut the phrase from an entry or took the entry, if any. */
function undoing(memory, found, entry) {
  const kept = [...found.hits].filter((one) => one.id === entry.id && !one.pointer).length - 1; // previews that have it
  const fate = memory.fateOf(entry);
  return fate.find((loss, index) => loss.how === "removed" || index >= kept);
}

function verdict(memory, found, jump) {
  const spans = spansOf(found.seen);
  if (!spans.length) {
    return found.entries.length
      ? "No request has held this text, though the agent's archive does."
      : "This agent never had that text. Try fewer words, or another agent.";
  }
  const listed = spans.slice(-3).map(([from, to]) => (from === to ? whole(from) : `${whole(from)}–${whole(to)}`));
  const last = spans.at(-1)[1];
  const steps = spans.length === 1 && spans[0][0] === last ? "step" : "steps";
  const opening = `The model could read this at ${steps} ${spans.length > 3 ? "… " : ""}${listed.join(", ")}`;
  if (last === memory.steps.length) return `${opening}, so it was in the latest request.`;
  const [before, after] = memory.steps.slice(last - 1);
  const hidden = found.entries.find(({ id, region }) => Object.hasOwn(before.regions, region)
    && before.stage !== after.stage && !Object.hasOwn(after.regions, region) && !memory.fateOf({ id }).length);
  return [
    `${opening}. It was gone from `, jump(last + 1), " on",
    hidden ? `, because stage ${after.stage} hides ${hidden.region}.` : ".",
  ];
}

export function findings(memory, found, choose) {
  const jump = (number) => button(`step ${whole(number)}`, () => choose(number), "link");
  const row = (entry) => {
    const loss = undoing(memory, found, entry);
    const summary = loss?.summary && (found.hits.has(loss.summary) ? "kept it" : "dropped it");
    return h(".finding", null,
      entryPiece(memory, entry, { pattern: found.pattern }),
      h("p.gist", { title: loss && whyLost(loss) }, loss
        ? [h(`span.kind.${lossKind(loss)}`, null, lossKind(loss)), " before ", jump(loss.step),
          summary ? `; the summary ${summary}` : h("span.muted", null, `. ${whyLost(loss)}`)]
        : `still in ${entry.region}`));
  };
  return [
    h("p.verdict", null, verdict(memory, found, jump)),
    paged(found.entries, 3, row),
  ];
}
