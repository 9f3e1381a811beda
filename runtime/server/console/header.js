// The top of a run's page: what it is, what it has cost, and the ways to steer it.

import { button, form, h, pill, redraw } from "./dom.js";
import { compact, dollars, hasEnded, lasting, many, moment, percent, whole } from "./format.js";

function totals({ usage, started, updated }) {
  const facts = [
    ["cost", dollars(usage.cost_usd)],
    ["model calls", whole(usage.calls)],
    ["tokens in", compact(usage.input_tokens)],
    ["from cache", percent(usage.cache_read_tokens, usage.input_tokens)],
    ["tokens out", compact(usage.output_tokens)],
    ["elapsed", lasting(updated - started)],
  ];
  return facts.map(([name, value]) => h("div", null, h("dt", null, name), h("dd", null, value)));
}

/** Pause, resume and cancel, for the run or for one agent in it. */
export function steering(act, agent, status, noun) {
  if (!act || hasEnded(status)) return null;
  const cancel = () => confirm(`Cancel this ${noun}? It cannot be resumed.`) && act("cancel", { agent });
  const toggle = status === "paused" ? "Resume" : "Pause";
  return [
    button(`${toggle} ${noun}`, () => act(toggle.toLowerCase(), { agent }), "", { "data-key": "toggle" }),
    button(`Cancel ${noun}`, cancel, "danger"),
  ];
}

function higherLimits(act, limits) {
  const resume = (fields) =>
    act("resume", { limits: Object.fromEntries([...fields].map(([name, value]) => [name, Number(value)])) });
  return form(".controls", resume,
    Object.entries(limits).map(([name, value]) =>
      h("label", null, name, h("input", { name, value, type: "number", min: 0, step: "any", required: true }))),
    h("button", null, "Resume with these limits"));
}

export function runHeader(act) {
  const [title, figures, actions, notices] = [h(".title"), h("dl.totals"), h(".controls"), h(".notices")];
  return {
    el: h(".run-head", null, h(".run-top", null, title, figures, actions), notices),
    update({ run }) {
      const { status, reason, error, warnings, limits } = run;
      redraw(title, status, () => [
        h("h1", null, h("span.gist", null, run.blueprint), pill(status)),
        h("p.muted", null, h("code", null, run.id), ` · ${moment(run.started)}`),
      ]);
      redraw(figures, run.last_event, () => totals(run));
      redraw(actions, status, () => steering(act, "main", status, "run"));
      redraw(notices, [status === "paused" && reason, error, warnings, limits], () => [
        error && h("p.notice.bad", null, error),
        status === "paused" && h(".notice", null, h("p", null, `Paused: ${reason}`),
          act && Object.keys(limits).length > 0 && higherLimits(act, limits)),
        warnings.length > 0 && h("details.notice", null,
          h("summary", null, many(warnings.length, "warning")),
          h("ul", null, warnings.map((text) => h("li", null, text)))),
      ]);
    },
  };
}
