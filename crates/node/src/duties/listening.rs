//! Accepts the connections of peers and of gateways.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use tokio::sync::Semaphore;

use crate::identity::Greeting;
use crate::node::Core;
use crate::transport::{Incoming, Socket, Wire, serve};

const MAX_CONNECTIONS: usize = 1024;
const GREETING_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) async fn run(node: Arc<Core>, mut incoming: Incoming) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Some(socket) = incoming.next().await {
        let Ok(place) = places.clone().try_acquire_owned() else { continue };
        node.spawn(answer(node.clone(), socket).map(move |ended| {
            drop(place);
            if let Err(error) = ended {
                tracing::debug!(%error, "a connection from a peer ended");
            }
            Ok(())
        }));
    }
}

async fn answer(node: Arc<Core>, socket: BoxFuture<'static, io::Result<Box<dyn Socket>>>) -> io::Result<()> {
    let own = node.identity.read().clone();
    let cluster_id = own.cluster_id();
    let greeting = async {
        let mut wire = Wire::new(socket.await?);
        let Greeting(caller) = wire.greet(Greeting(Some(own))).await?;
        io::Result::Ok((wire, caller))
    };
    let (wire, caller) = tokio::time::timeout(GREETING_TIMEOUT, greeting).await??;
    let caller_cluster = caller.map(|caller| caller.cluster_id());
    if caller_cluster.is_some() && (cluster_id.is_none() || caller_cluster == Some(cluster_id)) {
        node.cluster.redial.notify_waiters();
    }
    if cluster_id.is_none() || caller_cluster.is_some_and(|theirs| theirs != cluster_id) {
        return Ok(());
    }
    serve(wire, |request| node.handle(request)).await
}
