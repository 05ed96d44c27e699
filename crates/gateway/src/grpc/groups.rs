//! Between the protobuf messages of consumer groups and the gateway's types.

use tristream_model::board::DEFAULT_LEASE_MS;
use tristream_model::{Error, Result, SequenceNumber, ShardId};
use tristream_proto::v1::{self, consume_request::Message, consume_response::Event};

use super::convert;
use crate::{CheckpointRequest, GroupEvent, GroupReport, JoinRequest, MemberMessage, ShardReport};

pub(super) fn join(first: Option<v1::ConsumeRequest>) -> Result<JoinRequest> {
    let Some(Message::Join(join)) = first.and_then(|first| first.message) else {
        return Err(Error::invalid("the first message must be a Join"));
    };
    Ok(JoinRequest {
        stream: join.stream,
        group: join.group,
        member: Some(join.member).filter(|name| !name.is_empty()),
        start: Some(convert::start(join.start)?).filter(|_| !join.existing_only),
        lease_ms: if join.lease_ms == 0 { DEFAULT_LEASE_MS } else { join.lease_ms },
        window_pages: Some(join.window_pages).filter(|pages| *pages > 0),
        stop_at_tip: join.stop_at_tip,
    })
}

pub(super) fn message(request: v1::ConsumeRequest) -> Result<MemberMessage> {
    Ok(match request.message {
        Some(Message::Join(_)) => return Err(Error::invalid("only the first message may be a Join")),
        Some(Message::Checkpoint(checkpoint)) => MemberMessage::Checkpoint(CheckpointRequest {
            id: checkpoint.id,
            shard: checkpoint.shard_id.parse()?,
            epoch: checkpoint.epoch,
            through: Some(checkpoint.sequence_number).filter(|it| !it.is_empty()).map(|it| it.parse()).transpose()?,
            inner: checkpoint.sub_sequence_number,
            state: checkpoint.state,
            release: checkpoint.release,
        }),
        Some(Message::Credit(v1::Credit { shard_id, epoch, pages })) => {
            MemberMessage::Credit { shard: shard_id.parse()?, epoch, pages }
        }
        Some(Message::Heartbeat(_)) | None => MemberMessage::Heartbeat,
    })
}

pub(super) fn event(event: GroupEvent) -> v1::ConsumeResponse {
    let lease = |shard: ShardId, epoch| v1::ShardLease { shard_id: shard.to_string(), epoch };
    let event = match event {
        GroupEvent::Joined { member, lease_ms } => Event::Joined(v1::Joined { member, lease_ms }),
        GroupEvent::Assigned { shard, epoch, checkpoint, skip_inner, state } => {
            let (shard_id, checkpoint) = (shard.to_string(), number(checkpoint));
            Event::Assigned(v1::Assigned { shard_id, epoch, checkpoint, skip_inner, state })
        }
        GroupEvent::Page(page) => Event::Page(convert::page(&page)),
        GroupEvent::Revoked { shard, epoch } => Event::Revoked(lease(shard, epoch)),
        GroupEvent::Lost { shard, epoch } => Event::Lost(lease(shard, epoch)),
        GroupEvent::Checkpointed { shard, id, outcome } => {
            let error = outcome.as_ref().err().map(v1::Error::from);
            Event::Checkpointed(v1::Checkpointed { shard_id: shard.to_string(), id, error })
        }
        GroupEvent::Heartbeat => Event::Heartbeat(v1::Heartbeat {}),
        GroupEvent::AtTip => Event::AtTip(v1::AtTip {}),
    };
    v1::ConsumeResponse { event: Some(event) }
}

pub(super) fn group(stream: &str, GroupReport { name, kcl, created_ms, members, shards }: GroupReport) -> v1::Group {
    let shard = |(id, report): (ShardId, ShardReport)| v1::GroupShard {
        shard_id: id.to_string(),
        owner: report.owner.unwrap_or_default(),
        checkpoint: number(report.checkpoint),
        lag_ms: report.lag_ms,
        finished: report.finished,
        waiting: report.waiting,
    };
    let (members, shards) = (members.into_iter().collect(), shards.into_iter().map(shard).collect());
    v1::Group { stream: stream.into(), name, kcl, created_ms, members, shards }
}

fn number(number: Option<SequenceNumber>) -> String {
    number.map(|number| number.to_string()).unwrap_or_default()
}
