//! Calls that manage delivery streams and triggers. Those that change one are tried once.

use tonic::{Response, Status};
use tristream_model::Result;
use tristream_proto::v1::{self, PipelineKind};

use crate::Client;
use crate::gateways::{Effect, PipelinesStub};

impl Client {
    pub async fn create_pipeline(&self, request: v1::CreatePipelineRequest) -> Result<v1::Pipeline> {
        self.change_pipeline(|mut stub| async move { stub.create_pipeline(request).await }).await
    }

    pub async fn update_pipeline(&self, request: v1::UpdatePipelineRequest) -> Result<v1::Pipeline> {
        self.change_pipeline(|mut stub| async move { stub.update_pipeline(request).await }).await
    }

    pub async fn delete_pipeline(&self, kind: PipelineKind, name: &str) -> Result<v1::Pipeline> {
        let request = v1::PipelineName { kind: kind.into(), name: name.into() };
        self.change_pipeline(|mut stub| async move { stub.delete_pipeline(request).await }).await
    }

    pub async fn describe_pipeline(&self, kind: PipelineKind, name: &str) -> Result<v1::Pipeline> {
        let request = v1::PipelineName { kind: kind.into(), name: name.into() };
        self.call_pipelines(Effect::Reads, request, |mut stub, it| async move { stub.describe_pipeline(it).await })
            .await
    }

    /// Without their status.
    pub async fn list_pipelines(&self, kind: PipelineKind) -> Result<Vec<v1::Pipeline>> {
        let request = v1::ListPipelinesRequest { kind: kind.into() };
        let listing =
            self.call_pipelines(Effect::Reads, request, |mut stub, it| async move { stub.list_pipelines(it).await });
        Ok(listing.await?.pipelines)
    }

    /// Puts up to 500 records directly to a delivery stream, each at most once. Their keys may be empty.
    pub async fn put_delivery_records(&self, name: &str, records: Vec<v1::Record>) -> Result<v1::PutRecordsResponse> {
        let mut producer = self.take_producer();
        let request = v1::PutRecordsRequest { stream: name.into(), records, producer: Some(producer.stamp(0)) };
        let put = |mut stub: PipelinesStub, request| async move { stub.put_delivery_records(request).await };
        let response = self.call_pipelines(Effect::Writes, request, put).await?;
        if response.failed == 0 {
            self.give_back(producer);
        }
        Ok(response)
    }

    async fn change_pipeline<F>(&self, call: impl FnOnce(PipelinesStub) -> F) -> Result<v1::Pipeline>
    where
        F: Future<Output = Result<Response<v1::Pipeline>, Status>>,
    {
        self.attempt_at(Effect::Writes, |gateway| call(gateway.pipelines())).await
    }

    async fn call_pipelines<R: Clone, T, F>(
        &self,
        effect: Effect,
        request: R,
        call: fn(PipelinesStub, R) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Response<T>, Status>>,
    {
        self.call_at(effect, move |gateway| call(gateway.pipelines(), request.clone())).await
    }
}
