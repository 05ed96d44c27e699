//! One page of the records of one shard or of all, in the order of their arrival.

use std::collections::BTreeMap;

use futures::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tristream_gateway::{Gateway, ReadRequest};
use tristream_model::{Result, ShardId, Start};

use super::MAX_CONFIRMED_SHARDS;
use super::row::{PREVIEW_BYTES, Place, rows};
use crate::calls::Call;

const ROWS: usize = 50;
const READS_AT_ONCE: usize = 16;
const READ_BYTES: u32 = 256 << 10;

#[derive(Deserialize)]
pub struct Browse {
    stream: String,
    shard: Option<ShardId>,
    #[serde(default)]
    from_ms: u64,
    /// The `next` of the page before.
    after: Option<String>,
}

struct Candidate {
    shown: Value,
    /// Its shard has later records, and none of them has been read.
    hides_more: bool,
}

struct Search<'a> {
    gateway: &'a Gateway,
    request: &'a Browse,
    confirm: bool,
}

pub async fn browse(Call { gateway, .. }: Call<'_>, request: Browse) -> Result<Value> {
    let after = request.after.as_deref().map(str::parse::<Place>).transpose()?;
    let shards: Vec<ShardId> = match request.shard {
        Some(shard) => vec![shard],
        None => gateway.describe_stream(&request.stream).await?.visible_shards().map(|shard| shard.id).collect(),
    };
    let search = Search { gateway: &gateway, request: &request, confirm: shards.len() <= MAX_CONFIRMED_SHARDS };
    let share = (ROWS + 1).div_ceil(shards.len().max(1));

    // One more than a page is kept, which tells whether there is a next one.
    let mut earliest = BTreeMap::new();
    let mut reads =
        futures::stream::iter(shards).map(|shard| search.read(shard, after, share)).buffer_unordered(READS_AT_ONCE);
    while let Some(candidates) = reads.next().await {
        earliest.extend(candidates?);
        while earliest.len() > ROWS + 1 {
            earliest.pop_last();
        }
    }
    let (mut page, mut last) = (Vec::new(), None);
    while page.len() < ROWS
        && let Some((place, Candidate { shown, hides_more })) = earliest.pop_first()
    {
        if hides_more {
            earliest.extend(search.read(place.number.shard, Some(place), ROWS - page.len()).await?);
        }
        page.push(shown);
        last = Some(place);
    }
    Ok(json!({ "rows": page, "next": last.filter(|_| !earliest.is_empty()).map(|place| place.to_string()) }))
}

impl Search<'_> {
    /// Up to `most` of the shard's rows, and at least one if it has any.
    async fn read(&self, shard: ShardId, after: Option<Place>, most: usize) -> Result<Vec<(Place, Candidate)>> {
        let mut start = after.map_or(Start::Time(self.request.from_ms), |place| place.next_in(shard));
        loop {
            let (stream, max_records) = (self.request.stream.clone(), most as u32);
            let request = ReadRequest { stream, shard, start, not_before_ms: 0, max_records, max_bytes: READ_BYTES };
            let page = self.gateway.peek(request, self.confirm).await?;
            let mut later = rows(&page).filter(|row| Some(row.place) > after).peekable();
            let (mut found, is_behind) = (Vec::new(), page.lag_ms > 0);
            while let Some(row) = later.next_if(|_| found.len() < most) {
                let hides_more = if later.peek().is_some() { found.len() + 1 == most } else { is_behind };
                found.push((row.place, Candidate { shown: row.show(PREVIEW_BYTES), hides_more }));
            }
            // Only the aggregate that `after` ends can fill a page and give no row.
            if !found.is_empty() || !is_behind || !matches!(start, Start::At(_)) {
                return Ok(found);
            }
            start = Start::After(page.continuation);
        }
    }
}
