//! The control group: the catalogue's replica, and what its leader does.

mod autoscaler;
mod board;
mod machine;
mod rebalancer;
mod reconciler;
mod requests;
mod store;

use std::sync::Arc;

pub(crate) use machine::ControlMachine;

use crate::node::Core;

/// Runs the control leader's work whenever this node leads. Every step is safe to repeat, so the
/// next leader simply picks up from the catalogue.
pub(crate) async fn lead_when_elected(node: Arc<Core>) {
    let Some(control) = node.control() else { return };
    loop {
        let term = control.role.elected().await;
        tokio::select! {
            () = control.role.term_ended(term) => {}
            () = reconciler::run(&node) => {}
            () = rebalancer::run(&node) => {}
            () = autoscaler::run(&node) => {}
            () = board::expire_members(&node) => {}
        }
    }
}
