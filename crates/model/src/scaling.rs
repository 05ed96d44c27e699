//! Decides when an on-demand stream's shards split and merge.

use std::collections::HashMap;

use crate::limits::MIB;
use crate::load::ShardLoad;
use crate::reshard::{MAX_STEPS_PER_ROUND, Step};
use crate::stream::{Mode, Status, Stream};
use crate::{GroupId, ShardId};

/// A shard is hot from here on: a fraction of what one shard carries (see `docs/performance.md`),
/// so that it splits while there is still room.
pub const HOT_MIB_PER_SECOND: u32 = 64;
/// For heat, a record counts as at least this many bytes: small ones cost by number.
const RECORD_WEIGHT_BYTES: f64 = 256.0;
/// A split must move at least this share of the traffic, so one hot key causes none.
const MIN_LIGHTER_SHARE: f64 = 0.25;
/// Two shards below this share of hot merge into one that is still far from splitting.
const COLD_SHARE: f64 = 0.125;
/// Shards must be cold this many times longer than they must be hot.
const COLD_PATIENCE: u64 = 15;

/// The shards that keep `mib_per_second` from being hot.
pub fn shards_for_throughput(mib_per_second: u32) -> u32 {
    mib_per_second.div_ceil(HOT_MIB_PER_SECOND)
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ScalingRules {
    pub hot_bytes_per_second: f64,
    /// How long a shard must stay hot before it splits.
    pub patience_ms: u64,
}

impl Default for ScalingRules {
    fn default() -> Self {
        Self { hot_bytes_per_second: f64::from(HOT_MIB_PER_SECOND) * MIB as f64, patience_ms: 60_000 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Heat {
    Hot,
    Warm,
    Cold,
}

/// Remembers since when each shard of one stream has been hot or cold.
#[derive(Debug, Default)]
pub struct Scaler {
    since: HashMap<ShardId, (Heat, u64)>,
}

impl Scaler {
    /// Takes the latest loads (an absent shard is idle) and returns the steps that are due.
    pub fn decide(
        &mut self,
        stream: &Stream,
        loads: &HashMap<GroupId, ShardLoad>,
        rules: ScalingRules,
        now_ms: u64,
    ) -> Vec<Step> {
        if stream.mode != Mode::OnDemand {
            self.since.clear();
            return Vec::new();
        }
        let ring = stream.ring();
        let before = std::mem::take(&mut self.since);
        for shard in &ring {
            let heat = heat(loads.get(&shard.group), rules);
            let kept = before.get(&shard.id).filter(|(old, _)| *old == heat);
            self.since.insert(shard.id, kept.copied().unwrap_or((heat, now_ms)));
        }
        if stream.status() != Status::Active {
            return Vec::new();
        }
        let lasted = |shard: ShardId, wanted: Heat, ms: u64| {
            self.since.get(&shard).is_some_and(|(heat, since)| *heat == wanted && now_ms.saturating_sub(*since) >= ms)
        };
        let long_cold = |shard: ShardId| lasted(shard, Heat::Cold, COLD_PATIENCE * rules.patience_ms);
        let floor = stream.min_shards.max(stream.warm_throughput_mib.map_or(0, shards_for_throughput));
        let mut spare = ring.len().saturating_sub(floor as usize);

        let mut steps = Vec::new();
        for shard in ring.iter().filter(|shard| lasted(shard.id, Heat::Hot, rules.patience_ms)) {
            let split = loads.get(&shard.group).and_then(|load| load.best_split);
            if let Some((at, _)) = split.filter(|(_, lighter)| *lighter >= MIN_LIGHTER_SHARE) {
                steps.push(Step::Split { shard: shard.id, at });
            }
        }
        // The narrowest pairs merge first, which undoes splits before it touches the first shards.
        let mut pairs: Vec<_> = ring.windows(2).filter(|pair| long_cold(pair[0].id) && long_cold(pair[1].id)).collect();
        pairs.sort_by_key(|pair| pair[1].range.last - pair[0].range.first);
        let mut merging = Vec::new();
        for pair in pairs {
            let (shard, adjacent) = (pair[0].id, pair[1].id);
            if spare > 0
                && steps.len() < MAX_STEPS_PER_ROUND
                && !merging.contains(&shard)
                && !merging.contains(&adjacent)
            {
                spare -= 1;
                merging.extend([shard, adjacent]);
                steps.push(Step::Merge { shard, adjacent });
            }
        }
        steps.truncate(MAX_STEPS_PER_ROUND);
        steps
    }
}

fn heat(load: Option<&ShardLoad>, rules: ScalingRules) -> Heat {
    let weight = load.map_or(0.0, |load| load.bytes_per_second.max(load.records_per_second * RECORD_WEIGHT_BYTES));
    match weight / rules.hot_bytes_per_second {
        1.0.. => Heat::Hot,
        COLD_SHARE.. => Heat::Warm,
        _ => Heat::Cold,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Catalog, Command, NewStream, Proposed};

    const RULES: ScalingRules = ScalingRules { hot_bytes_per_second: 1000.0, patience_ms: 60 };

    fn four_shards() -> Stream {
        let mut catalog = Catalog::default();
        let command = Command::CreateStream(NewStream { name: "s".into(), ..NewStream::default() });
        catalog.apply(1, 0, Proposed { request: 1, shard_limit: 10, command });
        Stream::clone(catalog.stream("s").unwrap())
    }

    fn first_shard_has(bytes_per_second: f64, lighter: f64) -> HashMap<GroupId, ShardLoad> {
        HashMap::from([(1, ShardLoad { bytes_per_second, best_split: Some((77, lighter)), ..ShardLoad::default() })])
    }

    #[test]
    fn only_lasting_heat_that_can_be_divided_splits() {
        let (stream, mut scaler) = (four_shards(), Scaler::default());
        let mut decide = |rate, lighter, now| scaler.decide(&stream, &first_shard_has(rate, lighter), RULES, now);
        assert_eq!(decide(2000.0, 0.5, 0), []);
        assert_eq!(decide(500.0, 0.5, 30), []);
        assert_eq!(decide(2000.0, 0.5, 70), []);
        assert_eq!(decide(2000.0, 0.1, 130), []);
        assert_eq!(decide(2000.0, 0.5, 140), [Step::Split { shard: ShardId(0), at: 77 }]);
    }

    #[test]
    fn cold_neighbours_merge_slowly_and_never_below_the_starting_count() {
        let (mut stream, mut scaler) = (four_shards(), Scaler::default());
        let loads = first_shard_has(500.0, 0.5);
        assert_eq!(scaler.decide(&stream, &loads, RULES, 0), []);
        stream.min_shards = 1;
        assert_eq!(scaler.decide(&stream, &loads, RULES, 899), []);
        assert_eq!(
            scaler.decide(&stream, &loads, RULES, 900),
            [Step::Merge { shard: ShardId(1), adjacent: ShardId(2) }]
        );
        stream.min_shards = 4;
        assert_eq!(scaler.decide(&stream, &loads, RULES, 901), []);
    }
}
