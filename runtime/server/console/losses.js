// What left the window, and why.

import { button, h, paged } from "./dom.js";
import { entryPiece } from "./entry.js";
import { compact, many, whole } from "./format.js";
import { lossKind, whyLost } from "./reasons.js";

export function lossLine(loss) {
  const kind = lossKind(loss);
  return [
    h(`span.kind.${kind}`, null, kind),
    h("span.gist", null, `${many(loss.ids.length, "entry", "entries")} of `, h("b", null, loss.region)),
    h("span.figure", { title: "tokens freed" }, `−${compact(Math.max(loss.tokens, 0))}`),
  ];
}

function lossCard(memory, loss, pattern) {
  const entries = loss.ids.map((id) => memory.originals.get(id)).filter(Boolean);
  const own = entries.filter((entry) => entry.region === loss.region);
  const wanted = (entry) => Number(pattern?.test(entry.text) ?? 0);
  const shown = (own.length ? own : entries).toSorted((a, b) => wanted(b) - wanted(a));
  return h("article.loss", null,
    h("header", null, lossLine(loss)),
    h("p", null, whyLost(loss)),
    paged(shown, 3, (entry) => entryPiece(memory, entry, { pattern })),
    loss.summary && [h("p.muted", null, "In their place:"), entryPiece(memory, loss.summary, { pattern })]);
}

export function lossesAt(memory, number, pattern, choose) {
  const losses = memory.losses.filter((loss) => loss.region !== "stage_instructions");
  const now = losses.filter((loss) => loss.step === number);
  const earlier = losses.filter((loss) => loss.step < number).reverse();
  const row = (loss) => h("button.row", { type: "button", onclick: () => choose(loss.step) },
    h("span.when", null, `step ${whole(loss.step)}`), lossLine(loss));
  const next = losses.find((loss) => loss.step > number && loss.step <= memory.steps.length);
  return [
    now.map((loss) => lossCard(memory, loss, pattern)),
    !now.length && h("p.muted", null,
      earlier.length ? "Nothing left just before this step. " : "Nothing had left the window yet. ",
      next && button(`The next loss is at step ${whole(next.step)}.`, () => choose(next.step), "link")),
    earlier.length > 0 && [h("h4", null, "Earlier"), paged(earlier, 6, row)],
  ];
}
