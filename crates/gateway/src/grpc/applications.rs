//! Translates each gRPC call about SQL applications to the gateway's.

use tonic::Request;
use tristream_model::application::Application;
use tristream_model::{Error, Result};
use tristream_proto::v1::{self, applications_server::Applications};

use super::convert;
use super::service::{Answer, Service, admitted, answer};

#[tonic::async_trait]
impl Applications for Service {
    async fn create_application(&self, request: Request<v1::CreateApplicationRequest>) -> Answer<v1::Application> {
        let (gateway, request) = admitted(request)?;
        answer(async { gateway.create_application(parse(&request.spec_json)?).await.map(application) }).await
    }

    async fn describe_application(&self, request: Request<v1::ApplicationName>) -> Answer<v1::Application> {
        let (gateway, request) = admitted(request)?;
        answer(async { gateway.describe_application(&request.name).await.map(application) }).await
    }

    async fn list_applications(
        &self,
        request: Request<v1::ListApplicationsRequest>,
    ) -> Answer<v1::ListApplicationsResponse> {
        let (gateway, _) = admitted(request)?;
        answer(async {
            let applications = gateway.list_applications().await?.into_iter().map(application).collect();
            Ok(v1::ListApplicationsResponse { applications })
        })
        .await
    }

    async fn start_application(&self, request: Request<v1::StartApplicationRequest>) -> Answer<v1::Application> {
        let (gateway, v1::StartApplicationRequest { name, start }) = admitted(request)?;
        answer(async {
            let start = start.map(|start| convert::start(Some(start))).transpose()?;
            gateway.start_application(&name, start).await.map(application)
        })
        .await
    }

    async fn stop_application(&self, request: Request<v1::ApplicationName>) -> Answer<v1::Application> {
        let (gateway, request) = admitted(request)?;
        answer(async { gateway.stop_application(&request.name).await.map(application) }).await
    }

    async fn delete_application(&self, request: Request<v1::ApplicationName>) -> Answer<v1::Application> {
        let (gateway, request) = admitted(request)?;
        answer(async { gateway.delete_application(&request.name).await.map(application) }).await
    }

    async fn report_application(
        &self,
        request: Request<v1::ReportApplicationRequest>,
    ) -> Answer<v1::ReportApplicationResponse> {
        let (gateway, v1::ReportApplicationRequest { name, id, activity_json }) = admitted(request)?;
        answer(async {
            gateway
                .report_application(&name, id, parse(&activity_json)?)
                .await
                .map(|()| v1::ReportApplicationResponse {})
        })
        .await
    }
}

fn parse<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| Error::invalid(format!("the JSON cannot be read: {error}")))
}

fn application(application: Application) -> v1::Application {
    v1::Application { json: serde_json::json!(application).to_string() }
}
