//! Checks a put request, and sets memory aside for it.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;
use tristream_model::access::Right;
use tristream_model::limits::check_put_size;
use tristream_model::{Error, Result};

use super::PutRequest;
use super::pending::Needs;
use crate::directory::Routes;
use crate::{Gateway, PATIENCE};

/// What a record in flight costs beyond its bytes.
const RECORD_OVERHEAD_BYTES: usize = 64;

/// A valid request, with memory set aside for it.
pub(super) struct Admitted {
    pub request: PutRequest,
    pub routes: Arc<Routes>,
    pub needs: Needs,
    pub permit: OwnedSemaphorePermit,
    pub deadline: Instant,
    pub began: Instant,
    /// Of the keys and data.
    pub bytes: usize,
}

pub(super) async fn admit(gateway: &Gateway, request: PutRequest) -> Result<Admitted> {
    let (shared, began) = (&gateway.shared, Instant::now());
    let deadline = began + PATIENCE;
    let bytes: usize = request.records.iter().map(|record| record.view().size()).sum();
    let needs = Needs::of(&request.records)?;
    let mut routes = gateway.cached_routes(Right::Write, &request.stream, deadline).await?;
    if needs.check(&routes.stream).is_err() {
        routes = Box::pin(gateway.current_routes(Right::Write, &request.stream, deadline)).await?;
        needs.check(&routes.stream)?;
    }
    check_put_size(request.records.len(), bytes)?;
    let cost = bytes + RECORD_OVERHEAD_BYTES * request.records.len();
    // No deadline: those who hold the budget have one, and overload is meant to slow callers down.
    let permit = shared.put_budget.clone().acquire_many_owned(cost as u32).await;
    let permit = permit.map_err(|_| Error::unavailable("the gateway is stopping"))?;
    Ok(Admitted { request, routes, needs, permit, deadline: crate::deadline(), began, bytes })
}
