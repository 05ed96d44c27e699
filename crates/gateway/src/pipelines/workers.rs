//! What the pipelines' workers in this process may ask. No front door leads here.

use std::time::Duration;

use tristream_model::board::{Change, Edit, ItemKey, Space};
use tristream_model::pipeline::{Activity, Definition, Report};
use tristream_model::{CONTROL_GROUP, Result, encoding};
use tristream_node::messages::{Reply, Request};

use super::{Vetting, activity_key, decode};
use crate::admin::CATALOGUE;
use crate::{Entrance, deadline, unavailable};

const POLL: Duration = Duration::from_secs(5);

impl Entrance {
    /// Until this is called, no pipeline can be created or changed here.
    pub fn vet_pipelines_with(&self, vetting: Vetting) {
        self.0.vetting.get_or_init(|| vetting);
    }

    /// Every definition, secrets included, once they may differ from those of revision `known`.
    pub async fn await_pipelines(&self, known: u64) -> Result<(u64, Vec<Definition>)> {
        loop {
            let asking = || Request::AwaitItems { space: Space::Pipelines, known, wait: POLL };
            let reply = self.0.cluster.insist(CONTROL_GROUP, deadline(), asking).await;
            if !matches!(reply.map_err(|refusal| unavailable(CATALOGUE, refusal))?, Reply::HasNews(false)) {
                return self.0.definitions().await;
            }
        }
    }

    /// It fails with `Conflict` if another node reported meanwhile.
    pub async fn report_on_pipeline(&self, pipeline: &Definition, node: &str, report: Report) -> Result<()> {
        let (defined_at, key) = (ItemKey::definition(Space::Pipelines, &pipeline.table()), activity_key(pipeline));
        let [Some(defined), item] = self.0.items([defined_at.clone(), key.clone()]).await? else { return Ok(()) };
        if decode::<Definition>(&defined)?.id != pipeline.id {
            return Ok(());
        }
        let mut activity: Activity = item.as_ref().map(decode).transpose()?.unwrap_or_default();
        activity.add(node, report, self.now_ms());
        let still_defined = Edit { key: defined_at, expected: Some(defined.version), change: Change::Keep };
        let change = Change::Put(encoding::encode(&activity).into());
        self.admit_server("UpdatePipeline")?
            .edit(vec![still_defined, Edit { key, expected: item.map(|item| item.version), change }])
            .await
    }
}
