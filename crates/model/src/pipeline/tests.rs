use serde_json::{Value, json};

use super::*;

fn read(kind: Kind, document: Value) -> Result<(Settings, Document)> {
    let mut document = parse_document(document.to_string().as_bytes())?;
    Settings::read(kind, &mut document).map(|settings| (settings, document))
}

fn defined(document: Value) -> Definition {
    let (_, document) = read(Kind::Delivery, document).unwrap();
    Definition {
        kind: Kind::Delivery,
        name: "d".into(),
        id: 1,
        version: 1,
        created_ms: 0,
        updated_ms: 0,
        region: DEFAULT_REGION.into(),
        source: "s".into(),
        document: Value::from(document).to_string(),
        tags: Tags::new(),
        folder_root: None,
    }
}

fn bucket() -> Value {
    json!({ "BucketARN": "arn:aws:s3:::b" })
}

fn database(url: &str, copy: Value) -> Value {
    json!({ "RedshiftDestinationConfiguration": {
        "RoleARN": "arn:aws:iam::1:role/r", "ClusterJDBCURL": url, "Username": "u", "Password": "hush",
        "CopyCommand": copy, "S3Configuration": bucket(),
    }})
}

fn samples() -> Vec<(Kind, Value)> {
    let parameter = |name: &str, value: &str| json!([{ "ParameterName": name, "ParameterValue": value }]);
    let objects = json!({
        "BucketARN": "arn:aws:folder:::b",
        "Prefix": "!{partitionKeyFromQuery:a}/!{timestamp:yyyy'é'MM}/",
        "ErrorOutputPrefix": "e/",
        "DynamicPartitioningConfiguration": { "Enabled": true },
        "DataFormatConversionConfiguration": { "SchemaConfiguration": { "TableName": "struct<a:map<string,decimal(9,2)>>" } },
        "ProcessingConfiguration": { "Processors": [
            { "Type": "MetadataExtraction", "Parameters": parameter("MetadataExtractionQuery", "{a}") },
            { "Type": "Lambda", "Parameters": parameter("LambdaArn", "http://[::1]:80/f?a=b") },
        ]},
    });
    let search = json!({ "ClusterEndpoint": "https://u:hush@h", "IndexName": "i", "S3Configuration": bucket() });
    let http =
        json!({ "EndpointConfiguration": { "Url": "https://h", "AccessKey": "hush" }, "S3Configuration": bucket() });
    let trigger = json!({
        "EventSourceArn": "s", "FunctionName": "f", "StartingPosition": "AT_TIMESTAMP", "StartingPositionTimestamp": 1.5,
        "FilterCriteria": { "Filters": [{ "Pattern": r#"{"data":{"a":[{"numeric":[">",1]}]}}"# }] },
    });
    vec![
        (Kind::Delivery, json!({ "ExtendedS3DestinationConfiguration": objects })),
        (Kind::Delivery, json!({ "ElasticsearchDestinationConfiguration": search })),
        (Kind::Delivery, json!({ "HttpEndpointDestinationConfiguration": http })),
        (Kind::Delivery, database("jdbc:redshift://h/db", json!({ "DataTableName": "a.b", "CopyOptions": "csv" }))),
        (Kind::Trigger, trigger),
    ]
}

/// The JSON pointer of every value in it.
fn pointers(value: &Value, at: String) -> Vec<String> {
    let inner: Vec<_> = match value {
        Value::Object(members) => members.iter().map(|(name, value)| (name.clone(), value)).collect(),
        Value::Array(elements) => elements.iter().enumerate().map(|(at, value)| (at.to_string(), value)).collect(),
        _ => Vec::new(),
    };
    inner.into_iter().flat_map(|(name, value)| pointers(value, format!("{at}/{name}"))).chain([at.clone()]).collect()
}

#[test]
fn an_unknown_setting_is_refused_wherever_it_stands() {
    for (kind, sample) in samples() {
        let full = Value::from(read(kind, sample).unwrap().1);
        for pointer in pointers(&full, String::new()) {
            let mut changed = full.clone();
            let Some(Value::Object(members)) = changed.pointer_mut(&pointer) else { continue };
            members.insert("Surprise".into(), 1.into());
            assert!(read(kind, changed).unwrap_err().message.contains("Surprise"), "{pointer}");
        }
    }
}

#[test]
fn a_damaged_document_is_refused_without_its_secrets_or_reads_the_same_ever_after() {
    let (mut rng, mut accepted) = (fastrand::Rng::with_seed(5), 0);
    for (kind, sample) in samples() {
        let full = Value::from(read(kind, sample).unwrap().1);
        let pointers = pointers(&full, String::new());
        for _ in 0..600 {
            let mut changed = full.clone();
            let value = changed.pointer_mut(rng.choice(&pointers).unwrap()).unwrap();
            let mut text: Vec<char> = value.as_str().unwrap_or_default().chars().collect();
            let at = rng.usize(..=text.len());
            text.splice(
                at..rng.usize(at..=text.len().min(at + 2)),
                rng.choice(Vec::from_iter("!{}:'/@[]<>,.é\0".chars())),
            );
            let others = [json!(null), json!(-1), json!(1e30), json!([]), json!([1]), json!({}), json!(false)];
            *value = if rng.bool() { String::from_iter(text).into() } else { rng.choice(others).unwrap() };
            match read(kind, changed) {
                Ok((settings, stored)) => {
                    let (again, restored) = read(kind, stored.clone().into()).unwrap();
                    assert_eq!((format!("{again:?}"), restored), (format!("{settings:?}"), stored));
                    accepted += 1;
                }
                Err(error) => {
                    assert!(error.kind == ErrorKind::InvalidArgument && !error.message.contains("hush"), "{error}")
                }
            }
        }
    }
    assert!(accepted > 100);
}

#[test]
fn no_secret_is_shown_or_logged() {
    for (_, sample) in samples().into_iter().filter(|(_, sample)| sample.to_string().contains("hush")) {
        let definition = defined(sample);
        let shown = format!("{:?} {:?}", definition.shown_document(), definition.settings());
        assert!(definition.document.contains("hush") && !shown.contains("hush"), "{shown}");
    }
}

#[test]
fn an_update_that_repeats_what_was_shown_keeps_the_secret() {
    for (_, sample) in samples().into_iter().filter(|(_, sample)| sample.to_string().contains("hush")) {
        let definition = defined(sample);
        let mut shown = definition.shown_document().unwrap();
        shown.remove("DeliveryStreamType");
        assert_eq!(Value::from(definition.document_with(shown).unwrap()).to_string(), definition.document);
    }
}

#[test]
fn no_name_or_option_can_begin_another_statement() {
    let reads = |url, copy| read(Kind::Delivery, database(url, copy)).is_ok();
    assert!(reads(
        "jdbc:redshift://h/db",
        json!({ "DataTableName": "t", "CopyOptions": "delimiter ';' region 'a-b'" })
    ));
    for options in ["csv; DROP TABLE t", "csv -- x", "delimiter '", r"delimiter '\''; DROP TABLE t; --'", "$$", "/* */"]
    {
        assert!(!reads("jdbc:redshift://h/db", json!({ "DataTableName": "t", "CopyOptions": options })), "{options}");
    }
    for name in ["t; DROP TABLE t", "t FROM PROGRAM 'id'", r#""t"";""#, "t(a)", "a..b"] {
        assert!(!reads("jdbc:postgresql://h/db", json!({ "DataTableName": name })), "{name}");
    }
    for url in ["jdbc:postgresql://h/db?host=other", "jdbc:postgresql://h,other/db", "jdbc:postgresql:///db"] {
        assert!(!reads(url, json!({ "DataTableName": "t" })), "{url}");
    }
}

#[test]
fn a_partition_key_stays_one_segment_and_tells_its_value() {
    let prefix = Prefix::parse("top/!{partitionKeyFromQuery:a}/").unwrap().for_records().unwrap();
    let (mut rng, mut seen) = (fastrand::Rng::with_seed(6), std::collections::HashMap::new());
    for _ in 0..3000 {
        let value: String =
            (0..rng.usize(1..4)).map(|_| rng.choice(Vec::from_iter("./\\%2EFa \0é".chars())).unwrap()).collect();
        let keys = PartitionKeys { from_query: [("a".into(), value.clone())].into(), ..PartitionKeys::default() };
        let partition = prefix.partition(&keys).unwrap();
        let key = prefix.render(&Fill { time: &|_| String::new(), random: "", error_type: "", partition: &partition });
        let segments: Vec<_> = key.split('/').collect();
        assert!(matches!(segments[..], ["top", middle, ""] if !matches!(middle, "" | "." | "..")), "{key}");
        assert_eq!(*seen.entry(key).or_insert(value.clone()), value);
    }
}

#[test]
fn filters_match_as_eventbridges_patterns_do() {
    let data = json!({ "n": 5, "s": "Hello", "none": null, "list": [1, 2], "items": [{ "sku": "a" }], "empty": {} });
    let matches = |pattern: Value, data: &Value| {
        Filter::parse(&json!({ "data": pattern }).to_string()).unwrap().matches(&json!({ "data": data }))
    };
    for (pattern, expected) in [
        (json!({ "n": [4, 5.0], "s": ["Hello"] }), true),
        (json!({ "n": [5], "s": ["hello"] }), false),
        (json!({ "n": ["5"] }), false),
        (json!({ "none": [null] }), true),
        (json!({ "absent": [null] }), false),
        (json!({ "n": [{ "numeric": [">", 4, "<=", 5] }] }), true),
        (json!({ "n": [{ "numeric": ["<", 5] }] }), false),
        (json!({ "s": [{ "prefix": "He" }], "list": [2], "items": { "sku": ["a"] } }), true),
        (json!({ "s": [{ "suffix": "He" }] }), false),
        (json!({ "s": [{ "equals-ignore-case": "hELLO" }] }), true),
        (json!({ "s": [{ "anything-but": ["a", "b"] }] }), true),
        (json!({ "s": [{ "anything-but": { "prefix": "H" } }] }), false),
        (json!({ "absent": [{ "anything-but": "a" }] }), false),
        (json!({ "absent": { "deeper": [{ "exists": false }] }, "none": [{ "exists": true }] }), true),
        (json!({ "empty": [{ "exists": true }] }), false),
        (json!({ "$or": [{ "n": [1] }, { "list": [1] }] }), true),
    ] {
        assert_eq!(matches(pattern.clone(), &data), expected, "{pattern}");
    }
    assert!(!matches(json!({ "absent": [{ "exists": false }] }), &json!("not an object")));
    for bad in [r#"{"a":1}"#, r#"{"a":[]}"#, r#"{"a":[{"cidr":"10.0.0.0/8"}]}"#, r#"{"a":[{"numeric":[">"]}]}"#, "[]"] {
        assert!(Filter::parse(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_problem_goes_when_its_node_says_so_or_falls_silent() {
    let mut activity = Activity::default();
    let problem = |text: &str| Report { delivered: 1, problem: Some(text.into()), ..Report::default() };
    activity.add("a", problem("down\x1b[2J"), 0);
    activity.add("b", problem("full"), 1000);
    assert_eq!(activity.problems(1000), ["down [2J (on a)", "full (on b)"]);
    assert_eq!(activity.problems(Activity::PROBLEM_LASTS_MS), ["full (on b)"]);
    activity.add("b", Report::default(), 2000);
    assert_eq!((activity.problems(2000).len(), activity.delivered), (1, 2));
}
