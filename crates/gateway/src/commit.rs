//! Commits commands to the catalogue, each once however often its call is retried.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use tristream_model::board::{BoardCommand, Edit};
use tristream_model::catalog::Command;
use tristream_model::stream::Stream;
use tristream_model::{CONTROL_GROUP, Result, encoding};
use tristream_node::messages::{Refusal, Reply, Request};
use tristream_node::unique_id;

use crate::admin::CATALOGUE;
use crate::{Gateway, deadline, outcome_unknown, unavailable};

impl Gateway {
    /// Answers with the stream that the command was about, if there is one afterwards.
    pub(crate) async fn command(&self, command: Command) -> Result<Option<Arc<Stream>>> {
        Ok(if let Reply::Stream(stream) = self.commit(command).await? { Some(stream) } else { None })
    }

    /// All or none. It fails with `Conflict` if an item is not at the version that its edit expects.
    pub(crate) async fn edit(&self, edits: Vec<Edit>) -> Result<()> {
        self.commit(Command::Board(BoardCommand::Edit(edits))).await.map(drop)
    }

    /// It checks no right. A command that an earlier attempt of this call has committed succeeds, and changes nothing.
    pub(crate) async fn commit(&self, command: Command) -> Result<Reply> {
        let submit = |id| {
            let (request, command) = (self.request_id(), &command);
            let asking = move || Request::Command { id, request, command: Box::new(command.clone()) };
            self.shared.cluster.insist(CONTROL_GROUP, deadline(), asking)
        };
        let invocation = self.caller.invocation;
        let id = invocation.map_or_else(unique_id, |call| command_id(call.id, self.key_id(), &command));
        let answer = match submit(id).await {
            // The catalogue remembers a refusal too, whose cause may have passed. It changed nothing.
            Err(Refusal::Failed(_)) if invocation.is_some_and(|call| call.is_retry) => submit(unique_id()).await,
            answer => answer,
        };
        answer.map_err(|refusal| match refusal {
            Refusal::Lost => outcome_unknown(CATALOGUE),
            refusal => unavailable(CATALOGUE, refusal),
        })
    }
}

/// It goes by the command and not by its place in the call, because a call may commit several, and a retry others.
fn command_id(call: u128, key_id: Option<&str>, command: &Command) -> u128 {
    let hash = digest(&SHA256, &encoding::encode(&(call, key_id, command)));
    hash.as_ref().iter().take(size_of::<u128>()).fold(0, |id, byte| id << 8 | u128::from(*byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_command_of_the_same_call_and_caller_counts_as_a_repeat() {
        let id = |call, key, on| command_id(call, Some(key), &Command::SetThroughputCommitment(on));
        assert_eq!(id(1, "a", true), id(1, "a", true));
        assert!([id(2, "a", true), id(1, "b", true), id(1, "a", false)].iter().all(|other| *other != id(1, "a", true)));
    }
}
