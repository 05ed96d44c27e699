//! Calls that manage the cluster's nodes and access keys.

use tristream_model::Result;
use tristream_proto::v1;

use crate::Client;
use crate::gateways::Effect;

impl Client {
    pub async fn cluster_status(&self) -> Result<v1::ClusterStatusResponse> {
        let request = v1::ClusterStatusRequest {};
        self.call(Effect::Reads, request, |mut stub, request| async move { stub.cluster_status(request).await }).await
    }

    /// Begins to move the node's replicas to the other nodes of its zone, or with `cancel` stops that.
    pub async fn drain_node(&self, id: &str, cancel: bool) -> Result<()> {
        let request = v1::DrainNodeRequest { id: id.to_owned(), cancel };
        self.call(Effect::Writes, request, |mut stub, request| async move { stub.drain_node(request).await }).await?;
        Ok(())
    }

    /// Fails with [`crate::ErrorKind::Conflict`] until the node has been drained.
    pub async fn remove_node(&self, id: &str) -> Result<()> {
        let gone = || async {
            let remains = self.cluster_status().await?.nodes.iter().any(|node| node.id == id);
            Ok((!remains).then_some(v1::RemoveNodeResponse {}))
        };
        let request = v1::RemoveNodeRequest { id: id.to_owned() };
        self.change(request, |mut stub, request| async move { stub.remove_node(request).await }, gone).await?;
        Ok(())
    }

    /// It is tried once: a second try after a lost reply would leave a key whose secret nobody has.
    pub async fn create_key(&self, label: &str, grants: Vec<String>) -> Result<v1::AccessKey> {
        let request = v1::CreateKeyRequest { label: label.to_owned(), grants };
        self.attempt(Effect::Writes, |mut stub| async move { stub.create_key(request).await }).await
    }

    /// Without their secrets.
    pub async fn list_keys(&self) -> Result<Vec<v1::AccessKey>> {
        let request = v1::ListKeysRequest {};
        Ok(self
            .call(Effect::Reads, request, |mut stub, request| async move { stub.list_keys(request).await })
            .await?
            .keys)
    }

    pub async fn revoke_key(&self, id: &str) -> Result<()> {
        let gone =
            || async { Ok(self.list_keys().await?.iter().all(|key| key.id != id).then_some(v1::RevokeKeyResponse {})) };
        let request = v1::RevokeKeyRequest { id: id.to_owned() };
        self.change(request, |mut stub, request| async move { stub.revoke_key(request).await }, gone).await?;
        Ok(())
    }
}
