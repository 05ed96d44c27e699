// Records in a table, and one record opened.

import { call } from "../lib/api.js";
import { asText, fromBase64, hex, hexDump, indentJson } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { bytes, count, shardId, time } from "../lib/format.js";
import { openDialog } from "./dialog.js";
import { table } from "./table.js";
import { button, facts, loaded, muted, switcher } from "./widgets.js";

const PREVIEWED_BINARY_BYTES = 48;
const previews = new WeakMap();

function decode(record) {
  const data = fromBase64(record.data);
  const cut = data.length < record.size;
  return { data, cut, text: asText(data, cut) };
}

function preview(record) {
  if (!previews.has(record)) {
    const { data, cut, text } = decode(record);
    const binary = () => [h("span.tag", "binary"), muted(hex(data.subarray(0, PREVIEWED_BINARY_BYTES), " "))];
    previews.set(record, text === null ? binary() : text === "" ? muted("empty") : [text, cut && muted("…")]);
  }
  return previews.get(record);
}

/** `onfocus(record)` tells which row the user is on. */
export function recordTable(stream, records, onfocus) {
  const opener = (record) =>
    button(time(record.arrival_ms, 23), () => openRecord(stream, record), { style: "plain", onfocus: () => onfocus?.(record) });
  const columns = [
    ["Arrived", opener, "arrived"],
    ["Shard", (record) => record.shard, "number narrow"],
    ["Key", (record) => record.key, "content key"],
    ["Data", preview, "content"],
    ["Size", (record) => bytes(record.size), "number narrow"],
  ];
  return table(columns, records, (record) => record.place, "records");
}

/** The ways to show it, the most telling first. */
function formsOf(record) {
  const { data, cut, text } = decode(record);
  const json = text && !cut && indentJson(text);
  const forms = { ...(json && { JSON: json }), ...(text !== null && { Text: text }), Hex: hexDump(data), Base64: record.data };
  return { forms, cutNote: cut && `These are the first ${bytes(data.length)}. “tristream get” prints whole records.` };
}

async function openRecord(stream, { sequence_number, inner, shard, key, arrival_ms, size }) {
  const whole = { data: null, error: null };
  let chosen;
  const about = facts([
    ["Key", h("bdi.mono", key)],
    ["Arrived", time(arrival_ms, 23)],
    ["Shard", shardId(shard)],
    ["Sequence number", h("span.mono", sequence_number)],
    ["Place in its aggregate", inner],
    ["Size", `${count(size)} B`],
  ]);
  const content = ({ draw, close }) => {
    const choose = (form) => {
      chosen = form;
      draw();
    };
    const show = ({ forms, cutNote }) => {
      const names = Object.keys(forms);
      const form = chosen ?? names[0];
      return [
        switcher("Show the data as", Object.fromEntries(names.map((name) => [name, name])), form, choose),
        h("pre.data", { tabindex: 0, "aria-label": "Data" }, forms[form]),
        cutNote && muted(cutNote),
      ];
    };
    return h("div.stack", about, loaded(whole, show), h("footer", button("Close", close)));
  };
  const dialog = openDialog("Record", content, "wide");
  try {
    whole.data = formsOf(await call("Record", { stream, sequence_number, inner }));
  } catch ({ message }) {
    whole.error = { message };
  }
  dialog.draw();
}
