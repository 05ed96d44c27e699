//! The native front door: `proto/`'s service, with health and reflection.

mod applications;
mod convert;
mod groups;
mod intake;
mod pipelines;
mod service;

use std::sync::Arc;

use tokio::sync::Semaphore;
use tonic::body::Body;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::ServiceExt;
use tristream_model::Error;
use tristream_proto::v1::applications_server::ApplicationsServer;
use tristream_proto::v1::pipelines_server::PipelinesServer;
use tristream_proto::v1::tristream_server::{SERVICE_NAME, TristreamServer};
use tristream_proto::{FILE_DESCRIPTOR_SET, MAX_MESSAGE_BYTES, status_from_error};

use crate::Entrance;
use intake::Intake;

const HEALTH_SERVICE: &str = "/grpc.health.v1.Health/";

#[derive(Clone)]
pub struct GrpcDoor {
    entrance: Entrance,
    intake_budget: Arc<Semaphore>,
    routes: Routes,
    health: HealthReporter,
}

impl GrpcDoor {
    /// The health service says "not serving" until [`GrpcDoor::set_serving`].
    pub async fn new(entrance: Entrance) -> Result<Self, tonic_reflection::server::Error> {
        let (health, health_service) = tonic_health::server::health_reporter();
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(FILE_DESCRIPTOR_SET)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let routes = Routes::new(TristreamServer::new(service::Service).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(PipelinesServer::new(service::Service).max_decoding_message_size(MAX_MESSAGE_BYTES))
            .add_service(ApplicationsServer::new(service::Service))
            .add_service(health_service)
            .add_service(reflection().build_v1()?)
            .add_service(reflection().build_v1alpha()?)
            .prepare();
        let door = Self { entrance, intake_budget: Arc::new(Semaphore::new(intake::BUDGET_BYTES)), routes, health };
        door.set_serving(false).await;
        Ok(door)
    }

    pub async fn set_serving(&self, serving: bool) {
        let status = if serving { ServingStatus::Serving } else { ServingStatus::NotServing };
        for service in ["", SERVICE_NAME] {
            self.health.set_service_status(service, status).await;
        }
    }

    pub fn takes<B>(request: &http::Request<B>) -> bool {
        request
            .headers()
            .get(http::header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    }

    /// For a call that the client port itself turns away.
    pub fn refuse(why: &str) -> http::Response<Body> {
        status_from_error(Error::invalid(why)).into_http()
    }

    /// For a call from within this process, which has every right. Nothing from a socket may come here.
    pub async fn handle_as_server(&self, mut request: http::Request<Body>) -> http::Response<Body> {
        match self.entrance.admit_server(operation_of(request.uri().path())) {
            Ok(gateway) => request.extensions_mut().insert(gateway),
            Err(error) => return status_from_error(error).into_http(),
        };
        let Ok(response) = self.routes.clone().oneshot(request).await;
        response
    }

    pub async fn handle(&self, request: http::Request<Body>) -> http::Response<Body> {
        let (mut head, body) = request.into_parts();
        let path = head.uri.path();
        let operation = operation_of(path);
        // Health needs no key, so its callers get a budget of their own, too small to matter.
        let is_health = path.starts_with(HEALTH_SERVICE);
        let budget = if is_health { Arc::new(Semaphore::new(1024)) } else { self.intake_budget.clone() };
        let (body, _share) =
            Intake::new(body, budget, matches!(operation, "PutStream" | "Consume" | "ServerReflectionInfo"));
        if !is_health {
            match self.entrance.admit_by_header(operation, &head).await {
                Ok(gateway) => head.extensions.insert(gateway),
                Err(error) => return status_from_error(error).into_http(),
            };
        }
        let Ok(response) = self.routes.clone().oneshot(http::Request::from_parts(head, Body::new(body))).await;
        match Status::from_header_map(response.headers()) {
            Some(status) if status.code() == Code::OutOfRange => status_from_error(request_error(&status)).into_http(),
            _ => response,
        }
    }
}

fn operation_of(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, method)| method)
}

/// The error for a request that could not be received.
fn request_error(status: &Status) -> Error {
    match status.code() {
        // tonic refuses an oversized message by its length, before reading it.
        Code::OutOfRange => Error::invalid("the call is too large; the limit is 10 MiB of data and keys"),
        _ => tristream_proto::error_from_status(status).unwrap_or_else(|| Error::unavailable(status.message())),
    }
}
