//! OpenSearch and Elasticsearch. A document's id follows from its record, and a document is only
//! ever created, so sending it again changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use serde_json::json;
use tristream_model::limits::MIB;
use tristream_model::pipeline::{Rotation, SearchIndex};

use super::Job;
use super::batch::{Batch, Piece, Reject};
use crate::engine::{Effort, Setback, Stop, compute, runs, timestamp};
use crate::outside::{Host, excerpt};

/// The smallest of AWS's instances take 10 MiB.
const REQUEST_LIMITS: (usize, usize) = (2000, 5 * MIB);
const TIMEOUT: Duration = Duration::from_secs(120);
const BULK: &str = "/_bulk?filter_path=items.*.status,items.*.error.type,items.*.error.reason";

pub(super) struct Search {
    pub host: Host,
    pub index: SearchIndex,
}

#[derive(Clone)]
struct Document {
    piece: Piece,
    index: String,
    id: Option<String>,
}

#[derive(Deserialize)]
struct Reply {
    items: Vec<BTreeMap<String, Outcome>>,
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    #[serde(default)]
    error: Cause,
}

#[derive(Deserialize, Default)]
struct Cause {
    #[serde(rename = "type")]
    kind: Option<String>,
    reason: Option<String>,
}

impl Search {
    /// Returns the records that it refused.
    pub async fn index(&self, job: &Job, batch: &Arc<Batch>, effort: &Effort) -> Result<Vec<Reject>, Stop> {
        let (mut rejects, mut retry) = (Vec::new(), effort.retry());
        let runs: Vec<_> = runs(&batch.items, REQUEST_LIMITS, |item| item.piece.data.len()).collect();
        for run in runs {
            let mut pending: Vec<_> = run.iter().map(|item| self.document(job, batch, &item.piece)).collect();
            while let Err(setback) = self.send(&mut pending, &mut rejects).await {
                if retry.is_spent(job.settings.retry_for, &setback) {
                    let failed = pending.iter().map(|document| document.reject("OS.ServiceException", &setback));
                    rejects.extend(failed.map(|reject| Reject { attempts: retry.attempts(), ..reject }));
                    break;
                }
                retry.pause(&setback).await?;
            }
            if pending.is_empty() {
                retry.reset();
            }
        }
        Ok(rejects)
    }

    fn document(&self, job: &Job, batch: &Batch, piece: &Piece) -> Document {
        let id =
            self.index.document_ids.then(|| format!("{}.{:08x}", piece.id(&batch.source), job.definition.id as u32));
        let index = format!("{}{}", self.index.index, rotation_suffix(self.index.rotation, batch.arrival_ms(piece)));
        Document { piece: piece.clone(), index, id }
    }

    /// Leaves in `pending` what is worth another try.
    async fn send(&self, pending: &mut Vec<Document>, rejects: &mut Vec<Reject>) -> Result<(), Setback> {
        let (documents, type_name) = (std::mem::take(pending), self.index.type_name.clone());
        let (body, sent, malformed) = compute(move || bulk_body(documents, type_name.as_deref())).await;
        *pending = sent;
        rejects.extend(malformed);
        if pending.is_empty() {
            return Ok(());
        }
        let posting = self.host.post(BULK, &[("content-type", "application/x-ndjson")], body, TIMEOUT);
        let response = posting.await.map_err(|error| self.host.down(error))?;
        let outcomes: Vec<Outcome> = match serde_json::from_slice(response.body()) {
            Ok(Reply { items }) => items.into_iter().flat_map(BTreeMap::into_values).collect(),
            Err(_) => Vec::new(),
        };
        if outcomes.len() != pending.len() {
            let why = format!("{} {}", self.host, excerpt(&response));
            return Err(if matches!(response.status().as_u16(), 400 | 413) {
                Setback::Refused(why)
            } else {
                Setback::Down(why)
            });
        }
        let mut setback = None;
        for (document, Outcome { status, error }) in std::mem::take(pending).into_iter().zip(outcomes) {
            let (kind, reason) = (error.kind.unwrap_or_default(), error.reason.unwrap_or_default());
            // These have the status of a bad document, but are about the index.
            let is_index_unusable = matches!(kind.as_str(), "index_closed_exception" | "validation_exception");
            match status {
                200..300 | 409 => {}
                400 if !is_index_unusable => {
                    rejects.push(document.reject("OS.DocumentRefused", format!("{kind}: {reason}")))
                }
                _ => {
                    setback = Some(self.host.down(format_args!("answered {status} for a document: {kind}: {reason}")));
                    pending.push(document);
                }
            }
        }
        setback.map_or(Ok(()), Err)
    }
}

impl Document {
    fn reject(&self, code: &'static str, why: impl ToString) -> Reject {
        let details = vec![("esIndexName", self.index.clone()), ("esDocumentId", self.id.clone().unwrap_or_default())];
        Reject { details, ..self.piece.reject(code, why) }
    }
}

/// With the documents that it holds, and those that it cannot.
fn bulk_body(mut documents: Vec<Document>, type_name: Option<&str>) -> (Bytes, Vec<Document>, Vec<Reject>) {
    let (mut body, mut malformed) = (String::new(), Vec::new());
    documents.retain(|document| {
        let text = document.piece.json_object().map_err(|why| malformed.push(document.reject("OS.MalformedData", why)));
        let Ok(text) = text else { return false };
        let members =
            [("_index", Some(document.index.as_str())), ("_id", document.id.as_deref()), ("_type", type_name)];
        let action: BTreeMap<_, _> = members.into_iter().filter(|(_, value)| value.is_some()).collect();
        // In valid JSON a line break can only be white space.
        body += &format!("{}\n{}\n", json!({ "create": action }), text.replace(['\n', '\r'], " "));
        true
    });
    (body.into(), documents, malformed)
}

fn rotation_suffix(rotation: Rotation, arrival_ms: u64) -> String {
    let format = match rotation {
        Rotation::None => "",
        Rotation::Hour => "-%Y-%m-%d-%H",
        Rotation::Day => "-%Y-%m-%d",
        Rotation::Week => "-%G-w%V",
        Rotation::Month => "-%Y-%m",
    };
    timestamp(arrival_ms).strftime(format).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indexes_rotate_as_in_firehoses_guide() {
        let rotations = [Rotation::None, Rotation::Hour, Rotation::Day, Rotation::Week, Rotation::Month];
        let suffixes = rotations.map(|rotation| rotation_suffix(rotation, 1_456_405_200_000));
        assert_eq!(suffixes, ["", "-2016-02-25-13", "-2016-02-25", "-2016-w08", "-2016-02"]);
    }
}
