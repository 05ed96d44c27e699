//! Translates each gRPC call about pipelines to the gateway's.

use tonic::Request;
use tristream_model::catalog::TagChange;
use tristream_model::pipeline::{DEFAULT_REGION, Definition, Kind, parse_document};
use tristream_model::{Error, Result};
use tristream_proto::v1::{self, PipelineKind, pipelines_server::Pipelines};

use super::convert;
use super::service::{Answer, Service, admitted, answer};
use crate::{NewPipeline, PipelineChange, PipelineStatus};

#[tonic::async_trait]
impl Pipelines for Service {
    async fn create_pipeline(&self, request: Request<v1::CreatePipelineRequest>) -> Answer<v1::Pipeline> {
        let (gateway, v1::CreatePipelineRequest { kind, name, settings, tags }) = admitted(request)?;
        answer(async {
            let (kind, document) = (kind_of(kind)?, parse_document(settings.as_bytes())?);
            let new = NewPipeline { kind, name, region: DEFAULT_REGION.into(), document, tags };
            pipeline(gateway.create_pipeline(new).await?)
        })
        .await
    }

    async fn describe_pipeline(&self, request: Request<v1::PipelineName>) -> Answer<v1::Pipeline> {
        let (gateway, v1::PipelineName { kind, name }) = admitted(request)?;
        answer(async {
            let definition = gateway.describe_pipeline(kind_of(kind)?, &name).await?;
            let PipelineStatus { activity, problems, lag_ms } = gateway.pipeline_status(&definition).await?;
            let (delivered, failed) = (activity.delivered, activity.failed);
            let last_failure = activity.last_failure.unwrap_or_default();
            let status = v1::PipelineStatus { problems, lag_ms, delivered, failed, last_failure };
            Ok(v1::Pipeline { status: Some(status), ..pipeline(definition)? })
        })
        .await
    }

    async fn list_pipelines(&self, request: Request<v1::ListPipelinesRequest>) -> Answer<v1::ListPipelinesResponse> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            let all = gateway.list_pipelines(kind_of(request.kind)?).await?;
            Ok(v1::ListPipelinesResponse { pipelines: all.into_iter().map(pipeline).collect::<Result<_>>()? })
        })
        .await
    }

    async fn update_pipeline(&self, request: Request<v1::UpdatePipelineRequest>) -> Answer<v1::Pipeline> {
        let (gateway, request) = admitted(request)?;
        let v1::UpdatePipelineRequest { kind, name, settings, expected_version, set_tags, remove_tags } = request;
        answer(async {
            let change = PipelineChange {
                expected_version: Some(expected_version).filter(|version| *version != 0),
                settings: (!settings.is_empty()).then(|| parse_document(settings.as_bytes())).transpose()?,
                encryption: None,
                tags: TagChange { set: set_tags, remove: remove_tags },
            };
            pipeline(gateway.update_pipeline(kind_of(kind)?, &name, change).await?)
        })
        .await
    }

    async fn delete_pipeline(&self, request: Request<v1::PipelineName>) -> Answer<v1::Pipeline> {
        let (gateway, v1::PipelineName { kind, name }) = admitted(request)?;
        answer(async { pipeline(gateway.delete_pipeline(kind_of(kind)?, &name).await?) }).await
    }

    async fn put_delivery_records(&self, request: Request<v1::PutRecordsRequest>) -> Answer<v1::PutRecordsResponse> {
        let (gateway, request) = admitted(request)?;
        answer(async {
            Ok(convert::put_results(&gateway.put_to_delivery_stream(convert::put_request(request)?).await?))
        })
        .await
    }
}

fn kind_of(kind: i32) -> Result<Kind> {
    match PipelineKind::try_from(kind) {
        Ok(PipelineKind::DeliveryStream) => Ok(Kind::Delivery),
        Ok(PipelineKind::Trigger) => Ok(Kind::Trigger),
        _ => Err(Error::invalid("the kind must be a delivery stream or a trigger")),
    }
}

fn pipeline(definition: Definition) -> Result<v1::Pipeline> {
    let (group, settings) = (definition.group(), serde_json::Value::from(definition.shown_document()?).to_string());
    let Definition { kind, name, version, created_ms, source, tags, .. } = definition;
    let kind = match kind {
        Kind::Delivery => PipelineKind::DeliveryStream,
        Kind::Trigger => PipelineKind::Trigger,
    };
    Ok(v1::Pipeline { kind: kind.into(), name, version, created_ms, source, group, settings, tags, status: None })
}
