//! The web console's front door. It serves the page in `web/`, and translates the page's calls onto the
//! gateway. It keeps no sessions: each call proves its key as a gRPC call does.

mod calls;
mod files;
mod guard;
mod records;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use tokio::sync::Semaphore;
use tristream_gateway::Entrance;
use tristream_model::{Error, ErrorKind, Result, quoted};

pub use reply::ReplyBody;

use calls::Call;

const FILES: &str = "/console/";
const CALLS: &str = "/console/api/";
const MAX_CALLS: usize = 128;
const MAX_TAILS: usize = 32;
const MAX_BODY_BYTES: usize = 256 << 10;
const LONGEST_UPLOAD: Duration = Duration::from_secs(15);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub struct ConsoleDoor {
    entrance: Entrance,
    calls: Semaphore,
    tails: Arc<Semaphore>,
}

impl ConsoleDoor {
    pub fn new(entrance: Entrance) -> Self {
        Self { entrance, calls: Semaphore::new(MAX_CALLS), tails: Arc::new(Semaphore::new(MAX_TAILS)) }
    }

    /// `POST /` is AWS's.
    pub fn takes<B>(request: &Request<B>) -> bool {
        let path = request.uri().path();
        path.starts_with(CALLS)
            || matches!(*request.method(), Method::GET | Method::HEAD) && (path == "/" || path.starts_with(FILES))
    }

    pub async fn handle<B>(&self, request: Request<B>) -> Response<ReplyBody>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    {
        let (head, body) = request.into_parts();
        let path = head.uri.path();
        let mut response = match path.strip_prefix(CALLS) {
            Some(name) => reply::to_call(self.call(name, &head, body).await, self.entrance.now_ms()),
            None => path.strip_prefix(FILES).map_or_else(files::index, files::serve),
        };
        guard::confine(response.headers_mut());
        response
    }

    async fn call<B>(&self, name: &str, head: &http::request::Parts, body: B) -> Result<reply::Answer>
    where
        B: http_body::Body<Data = Bytes, Error: Into<BoxError>>,
    {
        guard::check_sender(head)?;
        let (operation, run) = calls::find(name)
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("the console has no call {}", quoted(name))))?;
        let gateway = self.entrance.admit_by_header(operation, head).await?;
        let _place =
            self.calls.try_acquire().map_err(|_| Error::unavailable("this gateway's console is busy; try again"))?;
        let body = receive(body).await?;
        run(Call { gateway, door: self, head }, body).await
    }
}

async fn receive(body: impl http_body::Body<Data = Bytes, Error: Into<BoxError>>) -> Result<Bytes> {
    match tokio::time::timeout(LONGEST_UPLOAD, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => {
            Err(Error::invalid(format!("the console takes requests of up to {} KiB", MAX_BODY_BYTES >> 10)))
        }
        _ => Err(Error::unavailable("the request did not arrive whole in time; try again")),
    }
}
