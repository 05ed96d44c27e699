//! Counts and logs how each request to the client port ends.

use http::{HeaderValue, Request, Response, StatusCode, Uri};
use tokio::time::Instant;
use tonic::Status;
use tristream_gateway::{Channel, Entrance};
use tristream_metrics::{Kind, Meter, Metric, Subject};
use tristream_model::{Error, ErrorKind, REQUEST_LOG, RequestId};

#[derive(Clone, Copy, PartialEq)]
pub enum Door {
    Grpc,
    Aws,
    Http,
}

pub struct Outcomes {
    entrance: Entrance,
    /// In the order of [`Door`].
    meters: [Meter; 3],
}

/// What is kept of a request while it is served.
pub struct Arrival {
    door: Door,
    id: RequestId,
    uri: Uri,
    target: Option<HeaderValue>,
    began: Instant,
}

impl Arrival {
    pub fn of<B>(request: &Request<B>, door: Door) -> Self {
        let (id, target) = (Channel::of(request.extensions()).request, request.headers().get("x-amz-target").cloned());
        Self { door, id, uri: request.uri().clone(), target, began: Instant::now() }
    }

    /// It is the caller's text, so it is cut short.
    fn operation(&self) -> &str {
        let name = self.target.as_ref().and_then(|target| target.to_str().ok()).unwrap_or(self.uri.path());
        let name = if self.door == Door::Http { name } else { name.rsplit(['.', '/']).next().unwrap_or(name) };
        &name[..name.floor_char_boundary(80)]
    }
}

impl Outcomes {
    pub fn new(entrance: Entrance) -> Self {
        let meters = ["grpc", "aws", "http"].map(|door| entrance.meters().of(Subject::new(Kind::Door, "", door)));
        Self { entrance, meters }
    }

    /// A streaming call counts when it has begun.
    pub fn note<B>(&self, arrival: &Arrival, response: &mut Response<B>) {
        let (request, error) = (arrival.id, error_of(response));
        let fault = error.as_ref().filter(|error| error.kind.is_fault());
        let kind = error.as_ref().map(|error| error.kind);
        let is_denied = matches!(kind, Some(ErrorKind::Unauthenticated | ErrorKind::PermissionDenied));
        let samples = [(Metric::Faults, fault.is_some().into()), (Metric::Denied, is_denied.into())];
        self.meters[arrival.door as usize].record(&samples);
        if let Some(fault) = fault {
            self.entrance.log_fault(request, arrival.operation(), fault);
        }
        tracing::info!(
            target: REQUEST_LOG,
            %request,
            operation = arrival.operation(),
            micros = arrival.began.elapsed().as_micros() as u64,
            error = error.as_ref().map(|error| &error.message),
            "a gateway answered a request"
        );
        // AWS's door has headers of its own for it.
        if arrival.door != Door::Aws
            && let Ok(id) = request.to_string().try_into()
        {
            response.headers_mut().insert("x-request-id", id);
        }
    }
}

fn error_of<B>(response: &Response<B>) -> Option<Error> {
    if let Some(status) = Status::from_header_map(response.headers()) {
        return tristream_proto::error_from_status(&status);
    }
    let kind = match response.status() {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ErrorKind::PermissionDenied,
        status if status.is_server_error() => ErrorKind::Unavailable,
        status if status.is_client_error() => ErrorKind::InvalidArgument,
        _ => return None,
    };
    Some(response.extensions().get().cloned().unwrap_or_else(|| Error::new(kind, response.status().to_string())))
}
