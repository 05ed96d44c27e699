//! Feeds a streaming call's requests to a session, and its results back.

use std::pin::pin;

use futures::{Stream, StreamExt};
use tokio::sync::mpsc::OwnedPermit;
use tristream_model::Result;

use super::PutResults;
use super::admission::Admitted;
use super::session::{Session, Style};
use crate::Gateway;

type Place = OwnedPermit<Result<PutResults>>;

pub(super) async fn run(gateway: Gateway, requests: impl Stream<Item = (Place, Result<Admitted>)>) {
    let mut requests = pin!(requests);
    let (place, first) = match requests.next().await {
        Some((place, Ok(first))) => (place, first),
        Some((place, Err(error))) => return drop(place.send(Err(error))),
        None => return,
    };
    let mut session = Session::new(gateway, Style::Pipeline, &first);
    // A bad request is reported after those before it, which are still stored.
    let mut bad_request = session.push(first, place).err();
    let mut ended = false;
    loop {
        let wants_more = !ended && bad_request.is_none() && session.has_room();
        let is_waiting = !session.is_empty();
        tokio::select! {
            biased;
            () = session.collect_oldest(), if is_waiting => {
                if let Some((place, results)) = session.step().await {
                    let stored = results.as_ref().is_ok_and(|results| results.records.iter().all(Result::is_ok));
                    place.send(results);
                    if !stored {
                        return;
                    }
                }
            }
            next = requests.next(), if wants_more => match next {
                Some((place, Ok(admitted))) => bad_request = session.push(admitted, place).err(),
                Some((place, Err(error))) => bad_request = Some((place, error)),
                None => ended = true,
            },
            else => break,
        }
    }
    if let Some((place, error)) = bad_request {
        place.send(Err(error));
    }
}
