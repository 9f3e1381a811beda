// One agent's task and output, its text as it streams, and a way to send it a message.

import { button, form, h, redraw } from "./dom.js";
import { hasEnded } from "./format.js";
import { steering } from "./header.js";

export function exchange(act) {
  let agentId;
  const [task, output] = [h("p.task"), h("p.output")];
  const outputTitle = h("h3");
  const actions = h(".controls");
  const grow = button("Expand", () => {
    const open = el.classList.toggle("open");
    grow.textContent = open ? "Collapse" : "Expand";
  }, "link.grow");
  const send = async (fields, node) => {
    const text = fields.get("text");
    node.reset();
    if (!await act("messages", { agent: agentId, text })) node.elements.text.value ||= text;
  };
  const composer = form(".controls", send,
    h("input", { name: "text", required: true, autocomplete: "off", "aria-label": "Message", placeholder: "A message, read before its next model call" }),
    h("button", null, "Send"), actions);
  const el = h("section.card.exchange", null, grow,
    h(".panes", null,
      h("div", null, h("h3", null, "Task"), task),
      h("div", null, outputTitle, output)),
    act && composer);
  return {
    el,
    update(agent, told, streaming) {
      agentId = agent.id;
      const ended = hasEnded(agent.status);
      const text = (!ended && streaming) || told.output || told.error;
      redraw(task, told.task, () => told.task || h("span.muted", null, "None was given."));
      redraw(output, [text, ended], () => text || h("span.muted", null, ended ? "None." : "Nothing yet."));
      outputTitle.textContent = ended ? (told.output || !told.error ? "Output" : "Error") : "Latest reply";
      if (streaming && !ended) output.scrollTop = output.scrollHeight;
      redraw(actions, [agent.id, agent.status], () => agent.parent && steering(act, agent.id, agent.status, "agent"));
      composer.hidden = ended;
      grow.hidden = !el.classList.contains("open")
        && [task, output].every((node) => node.scrollHeight <= node.clientHeight + 1);
    },
  };
}
