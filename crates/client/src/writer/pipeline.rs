//! The task behind a writer: it keeps a `PutStream` call going, and resends what is unanswered.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::{StreamExt, TryFutureExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Response, Status};
use tristream_model::dedup::REMEMBERED_REQUESTS;
use tristream_model::{Error, ErrorKind, Result};
use tristream_proto::v1::{PutRecordsRequest, PutRecordsResponse};

use super::{Batch, Ticket};
use crate::Client;
use crate::gateways::{Effect, Gateway};
use crate::records::first_error;
use crate::retry::Retry;
use crate::stamps::Stamper;

/// A gateway that cannot write says so well within this time, so a call that lasted longer was
/// being throttled, and its end starts a new run of failures.
const HEALTHY_CALL: Duration = Duration::from_secs(30);

pub(super) struct Pipeline {
    client: Client,
    stream: String,
    producer: Stamper,
    inbox: mpsc::Receiver<Batch>,
    /// In order of counter.
    unanswered: VecDeque<(PutRecordsRequest, Ticket)>,
    retry: Retry,
}

impl Pipeline {
    pub fn new(client: Client, stream: String, inbox: mpsc::Receiver<Batch>) -> Self {
        Self { retry: client.retry(), client, stream, producer: Stamper::new(), inbox, unanswered: VecDeque::new() }
    }

    pub async fn run(mut self, failure: Arc<OnceLock<Error>>) {
        let Err(mut error) = self.deliver().await else { return };
        if error.kind.is_transient() {
            // Even a refusal covers only the latest attempt, and maybe only a part of the batch.
            error.kind = ErrorKind::OutcomeUnknown;
        }
        // Set before any room is freed, so that a waiting `send` finds it.
        let error = failure.get_or_init(|| error);
        self.inbox.close();
        let mut verdict = error.clone();
        for (_, ticket) in self.unanswered.drain(..) {
            let _ = ticket.answer.send(Err(verdict.clone()));
            verdict.kind = ErrorKind::OutcomeUnknown;
        }
        while let Some(unsent) = self.inbox.recv().await {
            let _ = unsent.ticket.answer.send(Err(error.clone()));
        }
    }

    async fn deliver(&mut self) -> Result<()> {
        let gateways = self.client.gateways.clone();
        loop {
            if self.unanswered.is_empty() {
                let Some(batch) = self.inbox.recv().await else { return Ok(()) };
                self.admit(batch);
            }
            let (turn, began) = (gateways.turn(), Instant::now());
            let Err(error) = self.converse(gateways.get(turn)).await else { return Ok(()) };
            gateways.note_failure(turn, &error);
            if began.elapsed() >= HEALTHY_CALL || error.kind == ErrorKind::Throttled {
                self.retry.reset();
            }
            if !self.unanswered.is_empty() {
                self.retry.wait(error).await?;
            }
        }
    }

    /// Runs one call, until it breaks or the writer has finished.
    async fn converse(&mut self, gateway: &Gateway) -> Result<()> {
        // It never fills, as it holds only unanswered requests. It closes when the call breaks,
        // and the responses then say why.
        let (requests, outgoing) = mpsc::channel(REMEMBERED_REQUESTS);
        for (request, _) in &self.unanswered {
            let _ = requests.try_send(request.clone());
        }
        let mut stub = gateway.dedicated();
        let call = stub.put_stream(ReceiverStream::new(outgoing));
        let mut responses = pin!(call.map_ok(Response::into_inner).try_flatten_stream());
        let mut open = true;
        while open || !self.unanswered.is_empty() {
            tokio::select! {
                batch = self.inbox.recv(), if open => match batch {
                    Some(batch) => drop(requests.try_send(self.admit(batch).clone())),
                    None => open = false,
                },
                response = responses.next() => {
                    let response = response.unwrap_or_else(|| Err(Status::unavailable("the gateway ended the call")));
                    self.settle(response.map_err(|status| gateway.error(&status, Effect::Writes))?)?;
                }
            }
        }
        Ok(())
    }

    fn admit(&mut self, Batch { records, stamp, ticket }: Batch) -> &PutRecordsRequest {
        let producer = Some(stamp.unwrap_or_else(|| self.producer.stamp(self.unanswered.len())));
        let request = PutRecordsRequest { stream: self.stream.clone(), records, producer };
        &self.unanswered.push_back_mut((request, ticket)).0
    }

    fn settle(&mut self, response: PutRecordsResponse) -> Result<()> {
        if let Some(error) = first_error(&response) {
            return Err(error);
        }
        let answered = self.unanswered.pop_front_if(|(request, _)| request.records.len() == response.results.len());
        let (_, ticket) =
            answered.ok_or_else(|| Error::new(ErrorKind::Internal, "the gateway's answer matches no request"))?;
        let _ = ticket.answer.send(Ok(response.results));
        self.retry.reset();
        Ok(())
    }
}
