//! Who may do what: access keys, the rule for each operation, and resource policies.

mod keys;
mod policy;
mod rules;

pub use keys::{AccessKey, Grant, Keyring, MAX_KEYS, Right, Secret};
pub use policy::Policy;
pub use rules::{Need, RULES, Rule};

use crate::stream::Stream;
use crate::{Error, ErrorKind, Result};
use policy::Verdict;

/// The one account that all streams and keys belong to, in ARNs.
pub const ACCOUNT_ID: &str = "000000000000";
/// A signature counts if it was made this close to the cluster's time.
pub const MAX_SIGNATURE_AGE_MS: u64 = 15 * 60_000;

/// What an operation is about.
#[derive(Debug, Clone, Copy)]
pub enum Subject<'a> {
    Cluster,
    /// A stream that does not exist.
    Name(&'a str),
    /// A stream, or the consumer of it with that name.
    Stream(&'a Stream, Option<&'a str>),
}

/// The one decision on rights. A policy's Deny beats everything, and its Allow adds to the key's grants.
pub fn authorise(key: &AccessKey, rule: &Rule, subject: Subject<'_>) -> Result<()> {
    let deny = |why: String| {
        Err(Error::new(ErrorKind::PermissionDenied, format!("key {} may not call {}: {why}", key.id, rule.operation)))
    };
    let (name, right) = match (rule.need, subject) {
        (Need::AnyKey, Subject::Cluster) => return Ok(()),
        (Need::Cluster(right), _) if key.has_on_all(right) => return Ok(()),
        (Need::Cluster(right), _) => return deny(format!("it needs the {right} right on all streams (*)")),
        (_, Subject::Cluster) => return deny("that operation is about a stream".into()),
        (need, Subject::Name(name)) => (name, need.right()),
        (need, Subject::Stream(stream, _)) => (stream.name.as_str(), need.right()),
    };
    let verdict = match subject {
        // Or a policy could lock everyone out for good.
        Subject::Stream(..) if rule.manages_policies() && key.has_on_all(Right::Admin) => None,
        Subject::Stream(stream, consumer) => policy_verdict(&key.id, rule, stream, consumer),
        _ => None,
    };
    match (verdict, right) {
        (Some(Verdict::Deny), _) => deny(format!("a resource policy of stream {name} denies it")),
        (Some(Verdict::Allow), _) => Ok(()),
        (None, _) if key.has(right, name) => Ok(()),
        (None, Some(right)) => deny(format!("it needs the {right} right on stream {name}")),
        (None, None) => deny(format!("it has no right on stream {name}")),
    }
}

fn policy_verdict(key_id: &str, rule: &Rule, stream: &Stream, consumer: Option<&str>) -> Option<Verdict> {
    let consumer = consumer.and_then(|name| stream.consumers.get_key_value(name));
    let mut policies =
        stream.policy.iter().chain(consumer.and_then(|(_, consumer)| consumer.policy.as_ref())).peekable();
    policies.peek()?;
    let mut resources = vec![format!("stream/{}", stream.name)];
    resources
        .extend(consumer.map(|(name, it)| format!("stream/{}/consumer/{name}:{}", stream.name, it.created_ms / 1000)));
    policies.filter_map(|policy| policy.verdict(key_id, rule.actions, &resources)).max()
}

/// Whether `text` fits `pattern`, in which `*` stands for any run of characters and `?` for one.
fn wildcard_match(pattern: &str, text: &str) -> bool {
    wildmatch::WildMatch::new(pattern).matches(text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalog::{Catalog, Command, NewStream, Proposed};

    fn key(grants: &[&str]) -> AccessKey {
        let grants = grants.iter().map(|grant| grant.parse().unwrap()).collect();
        AccessKey { id: "K1".into(), secret: Secret::new("s".repeat(16)), label: String::new(), grants, created_ms: 0 }
    }

    fn allowed(grants: &[&str], operation: &str, statements: &str) -> bool {
        let mut catalog = Catalog::default();
        let command = Command::CreateStream(NewStream { name: "logs-eu".into(), ..NewStream::default() });
        catalog.apply(1, 0, Proposed { request: 1, shard_limit: 9, command });
        let mut stream = Stream::clone(catalog.stream("logs-eu").unwrap());
        if !statements.is_empty() {
            stream.policy = Some(Policy::parse(&format!(r#"{{"Statement":[{statements}]}}"#)).unwrap());
        }
        authorise(&key(grants), Rule::of(operation).unwrap(), Subject::Stream(&stream, None)).is_ok()
    }

    fn statement(effect: &str, principal: &str, action: &str, resource: &str) -> String {
        format!(r#"{{"Effect":"{effect}","Principal":{principal},"Action":"{action}","Resource":"{resource}"}}"#)
    }

    #[test]
    fn rights_follow_name_patterns_and_only_admin_includes_the_others() {
        assert!(allowed(&["write:logs-*"], "PutRecords", ""));
        assert!(allowed(&["write:logs-*"], "ListShards", ""));
        assert!(allowed(&["admin:*-eu"], "GetRecords", ""));
        assert!(!allowed(&["write:logs-*"], "GetRecords", ""));
        assert!(!allowed(&["read:*", "write:*"], "DeleteStream", ""));
        assert!(!allowed(&["admin:logs"], "ListShards", ""));
        assert!(!allowed(&["admin:logs-*"], "CreateKey", ""));
    }

    #[test]
    fn a_policy_adds_rights_and_its_deny_beats_everything_but_its_own_removal() {
        let (ours, theirs) =
            (r#"{"AWS":"arn:aws:iam::000000000000:user/K1"}"#, r#"{"AWS":["arn:aws:iam::000000000000:user/K2"]}"#);
        let arn = "arn:aws:kinesis:eu-west-1:000000000000:stream/logs-*";
        assert!(allowed(&[], "Read", &statement("Allow", ours, "kinesis:get*", arn)));
        assert!(!allowed(&[], "PutRecord", &statement("Allow", ours, "kinesis:Get*", arn)));
        assert!(!allowed(&[], "Read", &statement("Allow", theirs, "kinesis:*", arn)));
        assert!(!allowed(&[], "Read", &statement("Allow", ours, "*", "arn:aws:kinesis:*:*:stream/other")));
        assert!(!allowed(&[], "Read", &statement("Allow", r#"{"AWS":"000000000000"}"#, "*", "*")));
        assert!(!allowed(&[], "CreateKey", &statement("Allow", r#""*""#, "*", "*")));
        assert!(!allowed(&["admin:*"], "Read", &statement("Deny", r#"{"AWS":"000000000000"}"#, "*", "*")));
        assert!(!allowed(
            &["admin:*"],
            "UpdateStream",
            &statement("Deny", ours, "kinesis:DecreaseStreamRetentionPeriod", arn)
        ));
        assert!(allowed(&["admin:*"], "DeleteResourcePolicy", &statement("Deny", r#""*""#, "*", "*")));
    }

    #[test]
    fn a_policy_that_cannot_be_enforced_is_refused() {
        let plain = statement("Allow", r#""*""#, "*", "*");
        for (from, to, named) in [
            (r#""Effect""#, r#""Condition":{},"Effect""#, "Condition"),
            ("Action", "NotAction", "NotAction"),
            ("Allow", "Permit", "Permit"),
            (r#""Principal":"*""#, r#""Principal":{"Service":"x"}"#, "Principal"),
            (r#""Principal":"*""#, r#""Principal":{"AWS":"arn:aws:iam::*:user/K1"}"#, "principal"),
            (r#""Resource":"*""#, r#""Resource":"logs""#, "logs"),
        ] {
            let error = Policy::parse(&format!(r#"{{"Statement":{}}}"#, plain.replace(from, to))).unwrap_err();
            assert!(error.message.contains(named), "{error}");
        }
    }
}
