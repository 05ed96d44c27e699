//! Calls that manage consumer groups.

use tristream_model::{ErrorKind, Result, Start};
use tristream_proto::v1;

use crate::Client;
use crate::gateways::Effect;
use crate::records::encode_start;

impl Client {
    /// Fixes where a group begins, ahead of its first member. It does nothing if the group exists.
    pub async fn create_group(&self, stream: &str, group: &str, start: Start) -> Result<()> {
        let request =
            v1::CreateGroupRequest { stream: stream.into(), group: group.into(), start: Some(encode_start(start)) };
        self.call(Effect::Writes, request, |mut stub, request| async move { stub.create_group(request).await }).await?;
        Ok(())
    }

    /// Without their shards. KCL applications are listed once they have a checkpoint in the stream.
    pub async fn list_groups(&self, stream: &str) -> Result<Vec<v1::Group>> {
        let request = v1::ListGroupsRequest { stream: stream.into() };
        let listing =
            self.call(Effect::Reads, request, |mut stub, request| async move { stub.list_groups(request).await });
        Ok(listing.await?.groups)
    }

    pub async fn describe_group(&self, stream: &str, group: &str) -> Result<v1::Group> {
        let request = v1::DescribeGroupRequest { stream: stream.into(), group: group.into() };
        self.call(Effect::Reads, request, |mut stub, request| async move { stub.describe_group(request).await }).await
    }

    /// A sequence number moves only its own shard. It is tried once: after a lost reply, a second
    /// reset would move the members again.
    pub async fn reset_group(&self, stream: &str, group: &str, start: Start) -> Result<()> {
        let request =
            v1::ResetGroupRequest { stream: stream.into(), group: group.into(), start: Some(encode_start(start)) };
        self.attempt(Effect::Writes, |mut stub| async move { stub.reset_group(request).await }).await.map(drop)
    }

    pub async fn delete_group(&self, stream: &str, group: &str) -> Result<()> {
        let gone = || async {
            match self.describe_group(stream, group).await {
                Err(error) if error.kind == ErrorKind::NotFound => Ok(Some(v1::DeleteGroupResponse {})),
                found => found.map(|_| None),
            }
        };
        let request = v1::DeleteGroupRequest { stream: stream.into(), group: group.into() };
        self.change(request, |mut stub, request| async move { stub.delete_group(request).await }, gone).await?;
        Ok(())
    }
}
