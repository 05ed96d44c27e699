//! Calls that manage SQL applications. Those that change one are tried once.

use tonic::{Response, Status};
use tristream_model::application::{Activity, Application, Spec};
use tristream_model::{Error, ErrorKind, Result, Start};
use tristream_proto::v1;

use crate::Client;
use crate::gateways::{ApplicationsStub, Effect};
use crate::records::encode_start;

impl Client {
    /// It is stopped at first.
    pub async fn create_application(&self, spec: &Spec) -> Result<Application> {
        let request = v1::CreateApplicationRequest { spec_json: serde_json::json!(spec).to_string() };
        self.change_application(|mut stub| async move { stub.create_application(request).await }).await
    }

    pub async fn describe_application(&self, name: &str) -> Result<Application> {
        let call = |mut stub: ApplicationsStub| {
            let request = v1::ApplicationName { name: name.into() };
            async move { stub.describe_application(request).await }
        };
        decode(self.call_at(Effect::Reads, |gateway| call(gateway.applications())).await?)
    }

    /// By name.
    pub async fn list_applications(&self) -> Result<Vec<Application>> {
        let call =
            |mut stub: ApplicationsStub| async move { stub.list_applications(v1::ListApplicationsRequest {}).await };
        let listed = self.call_at(Effect::Reads, |gateway| call(gateway.applications())).await?;
        listed.applications.into_iter().map(decode).collect()
    }

    /// With a `start`, its state is dropped. Otherwise it goes on where it left off.
    pub async fn start_application(&self, name: &str, start: Option<Start>) -> Result<Application> {
        let request = v1::StartApplicationRequest { name: name.into(), start: start.map(encode_start) };
        self.change_application(|mut stub| async move { stub.start_application(request).await }).await
    }

    pub async fn stop_application(&self, name: &str) -> Result<Application> {
        let request = v1::ApplicationName { name: name.into() };
        self.change_application(|mut stub| async move { stub.stop_application(request).await }).await
    }

    pub async fn delete_application(&self, name: &str) -> Result<Application> {
        let request = v1::ApplicationName { name: name.into() };
        self.change_application(|mut stub| async move { stub.delete_application(request).await }).await
    }

    /// For workers.
    pub async fn report_application(&self, application: &Application, activity: &Activity) -> Result<()> {
        let (name, activity_json) = (application.spec.name.clone(), serde_json::json!(activity).to_string());
        let request = v1::ReportApplicationRequest { name, id: application.id, activity_json };
        let call = |mut stub: ApplicationsStub| async move { stub.report_application(request).await };
        self.attempt_at(Effect::Writes, |gateway| call(gateway.applications())).await.map(drop)
    }

    async fn change_application<F>(&self, call: impl FnOnce(ApplicationsStub) -> F) -> Result<Application>
    where
        F: Future<Output = Result<Response<v1::Application>, Status>>,
    {
        decode(self.attempt_at(Effect::Writes, |gateway| call(gateway.applications())).await?)
    }
}

fn decode(application: v1::Application) -> Result<Application> {
    serde_json::from_str(&application.json)
        .map_err(|error| Error::new(ErrorKind::Internal, format!("an application: {error}")))
}
