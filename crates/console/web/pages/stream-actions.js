// Creating, resharding and deleting a stream, and putting a test record.

import { call } from "../lib/api.js";
import { toBase64, utf8 } from "../lib/bytes.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { go, href } from "../lib/route.js";
import { confirmDeletion, field, input, openForm, select } from "../parts/form.js";
import { button, command, empty, muted, needs } from "../parts/widgets.js";

export const MODES = { OnDemand: "On demand", Provisioned: "Provisioned" };

const RESHARDING = "Reads and writes go on meanwhile, and each key's records keep their order.";
const wholeNumber = (name, value, more) => input(name, { type: "number", min: 1, max: 1_000_000, required: true, value, ...more });

export const createButton = (session) => button("Create stream", create, { style: "primary", off: needs(session.may.create, "admin") });

export function noStreams({ key, may }) {
  const headline = key ? "There is no stream that your key has a right on." : "There are no streams yet.";
  return empty(headline, may.create && [muted("Create one here, or on the command line:"), command("tristream stream create NAME")]);
}

function create() {
  const modeHint = (mode) =>
    mode === "Provisioned" ? "Each shard takes 1 MiB or 1,000 records a second." : "No rate limits. Shards split and merge with the load.";
  openForm({
    title: "Create stream",
    action: "Create",
    fields: ({ mode }) => [
      field("Name", input("stream", { required: true }), "Letters, digits, “_”, “.” and “-”."),
      field("Mode", select("mode", MODES), modeHint(mode)),
      h("div.pair", field("Shards", wholeNumber("shards", 4)), field("Retention in hours", wholeNumber("hours", 24, { max: 8760 }))),
      h("label.check", input("encrypted", { type: "checkbox" }), "Encrypt its records on disk"),
    ],
    submit: async ({ stream, mode, shards, hours, encrypted }) => {
      const settings = { mode, shards: Number(shards), retention_seconds: 3600 * hours, encrypted: Boolean(encrypted) };
      const { name } = await call("CreateStream", { stream: stream.trim(), ...settings });
      go(href(["streams", name]));
      return `Created stream ${name}.`;
    },
  });
}

export function putRecord({ name: stream }) {
  openForm({
    title: "Put a test record",
    action: "Put record",
    fields: () => [
      field("Partition key", input("key", { required: true, value: "test" }), "Its hash chooses the shard."),
      field("Data", h("textarea", { name: "data", rows: 6, spellcheck: "false" }), "The stream's consumers will get it like any other record."),
      field("The data is", select("form", { text: "Text", base64: "Base64" })),
    ],
    submit: async ({ key, data, form }) => {
      const { shard } = await call("PutRecord", { stream, key, data: form === "text" ? toBase64(utf8(data)) : data.replace(/\s/g, "") });
      return `Stored the record in shard ${shard}.`;
    },
  });
}

export function resize({ name: stream, open_shards: open }) {
  openForm({
    title: "Reshard",
    action: "Reshard",
    fields: () => [h("p", `It has ${counted(open, "open shard")}. ${RESHARDING}`), field("Shards of even width", wholeNumber("shards", open))],
    submit: async ({ shards }) => {
      await call("SetShardCount", { stream, shards: Number(shards) });
      return `Resharding ${stream} to ${counted(Number(shards), "shard")}.`;
    },
  });
}

export function split({ name: stream }, { id: shard }) {
  openForm({
    title: `Split shard ${shard}`,
    action: "Split",
    fields: () => h("p", `It closes, and two new shards each take half of its range. ${RESHARDING}`),
    submit: () => call("SplitShard", { stream, shard }).then(() => `Splitting shard ${shard}.`),
  });
}

export function merge({ name: stream }, { id: shard, neighbours }) {
  openForm({
    title: `Merge shard ${shard}`,
    action: "Merge",
    fields: () => [
      h("p", `Both close, and one new shard takes their ranges. ${RESHARDING}`),
      field("With its neighbour", select("adjacent", Object.fromEntries(neighbours.map((id) => [id, `Shard ${id}`])))),
    ],
    submit: ({ adjacent }) => call("MergeShards", { stream, shard, adjacent: Number(adjacent) }).then(() => `Merging shards ${shard} and ${adjacent}.`),
  });
}

export function deleteStream({ name }) {
  confirmDeletion({
    noun: "stream",
    name,
    consequence: "All its records, groups and consumers go with it.",
    remove: () => call("DeleteStream", { stream: name }).then(() => go(href(["streams"]))),
  });
}
