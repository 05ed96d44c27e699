//! The page's calls, each with the operation whose rule admits it.

mod applications;
mod cluster;
mod groups;
mod lineage;
mod paging;
mod pipelines;
mod shards;
mod streams;
mod traffic;

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tristream_gateway::Gateway;
use tristream_model::{Error, Result};

use crate::reply::Answer;
use crate::{ConsoleDoor, records};

const MAX_COMPLAINT_BYTES: usize = 200;

pub struct Call<'a> {
    pub gateway: Gateway,
    pub door: &'a ConsoleDoor,
    pub head: &'a http::request::Parts,
}

impl Call<'_> {
    /// The same caller, for a part of the answer that another operation gives.
    async fn admitted_for(&self, operation: &str) -> Result<Gateway> {
        self.door.entrance.admit_by_header(operation, self.head).await
    }
}

#[derive(Deserialize)]
struct Nothing {}

#[derive(Deserialize)]
struct OfStream {
    stream: String,
}

type Run = for<'a> fn(Call<'a>, Bytes) -> BoxFuture<'a, Result<Answer>>;

macro_rules! calls {
    ($($name:ident as $operation:ident => $run:path,)+) => {
        &[$((stringify!($name), stringify!($operation), |call, body| {
            Box::pin(async move { $run(call, parse(&body)?).await.map(Answer::from) })
        }),)+]
    };
}

const CALLS: &[(&str, &str, Run)] = calls! {
    Session as GetCallerIdentity => cluster::session,
    Cluster as ClusterStatus => cluster::status,
    Streams as ListStreams => streams::list,
    Stream as DescribeStream => streams::describe,
    HotKeys as DescribeStream => streams::hot_keys,
    CreateStream as CreateStream => streams::create,
    DeleteStream as DeleteStream => streams::delete,
    Traffic as GetMetricData => traffic::rates,
    Stored as GetUsage => traffic::stored,
    Shards as ListShards => shards::list,
    SetShardCount as SetShardCount => shards::set_count,
    SplitShard as SplitShard => shards::split,
    MergeShards as MergeShards => shards::merge,
    Records as Read => records::browse,
    Record as Read => records::open,
    Tail as Subscribe => records::tail,
    PutRecord as PutRecord => records::put,
    Groups as ListGroups => groups::list,
    Group as DescribeGroup => groups::describe,
    ResetGroup as ResetGroup => groups::reset,
    DeleteGroup as DeleteGroup => groups::delete,
    Pipelines as ListPipelines => pipelines::list,
    Pipeline as DescribePipeline => pipelines::describe,
    DeletePipeline as DeletePipeline => pipelines::delete,
    Applications as ListApplications => applications::list,
    Application as DescribeApplication => applications::describe,
    StartApplication as StartApplication => applications::start,
    StopApplication as StopApplication => applications::stop,
    DeleteApplication as DeleteApplication => applications::delete,
};

/// The call's operation, and what runs it.
pub fn find(name: &str) -> Option<(&'static str, Run)> {
    CALLS.iter().find(|(known, ..)| *known == name).map(|&(_, operation, run)| (operation, run))
}

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        // The parser quotes what it was given, at any length.
        let why = error.to_string();
        Error::invalid(format!("the request cannot be read: {}", &why[..why.floor_char_boundary(MAX_COMPLAINT_BYTES)]))
    })
}

#[cfg(test)]
mod tests {
    use tristream_model::access::Rule;

    #[test]
    fn every_call_has_an_access_rule() {
        for (name, operation, _) in super::CALLS {
            assert!(Rule::of(operation).is_some(), "{name}");
        }
    }
}
