use super::*;

fn layout(records: &[&str]) -> Layout {
    let mut survey = Survey::new(&[records.to_vec()], None).unwrap();
    records.iter().for_each(|record| survey.observe(record.as_bytes()));
    survey.layout()
}

fn kinds(layout: &Layout) -> Vec<(&str, Kind)> {
    layout.columns.iter().map(|column| (&*column.name, column.kind)).collect()
}

/// The second column of CSV with these values: how it is spelled, and its first value.
fn second_column(values: &[&'static str]) -> (Spelling, Value<'static>) {
    let rows: Vec<_> = ["id\tit".to_owned()].into_iter().chain(values.iter().map(|it| format!("1\t{it}"))).collect();
    let column = layout(&rows.iter().map(String::as_str).collect::<Vec<_>>()).columns.remove(1);
    (column.spelling.clone(), column.csv_value(values[0]).unwrap_or(Value::Null))
}

#[test]
fn json_columns_widen_appear_late_and_nest() {
    let records =
        [r#"{"n": 1, "at": "2026-01-31T09:00:00+01:00"}"#, "garbage", r#"{"n": 1.5, "a": {"b": true, "c": [1]}}"#];
    let layout = layout(&records);
    assert_eq!(kinds(&layout), [("n", Kind::Float), ("at", Kind::Timestamp), ("a.b", Kind::Bool), ("a.c", Kind::Text)]);
    assert_eq!(layout.columns[1].json_value(r#""1970-01-01T01:00:01+01:00""#), Ok(Value::Timestamp(1_000_000)));
    assert!(layout.columns[0].json_value(r#""n/a""#).unwrap_err().contains(r#""n/a" in column "n" is not a number"#));
}

#[test]
fn csv_is_the_same_whatever_its_separator_and_quoting() {
    for records in [
        ["name,price,zip", "a,1.5,007", "\"b, c\",2,123"],
        ["\u{feff}name;price;zip\r", "a;1,5;007\r", "b, c;2;123\r"],
        ["\"name\"\t\"price\"\t\"zip\"", "\"a\"\t\"1.5\"\t\"007\"", "\"b, c\"\t\"2\"\t\"123\""],
        ["name | price | zip", "a | 1.5 | 007", "b, c | 2 | 123"],
    ] {
        let expected = [("name", Kind::Text), ("price", Kind::Float), ("zip", Kind::Text)];
        assert_eq!(kinds(&layout(&records)), expected, "{records:?}");
    }
    assert_eq!(kinds(&layout(&["a,1", "b,2"])), [("column1", Kind::Text), ("column2", Kind::Int)]);
    assert_eq!(kinds(&layout(&["price", "1", "2"])), [("price", Kind::Int)]);
    assert_eq!(layout(&["GET / took long", "then, it failed", "and again", "and so on"]).format, Format::Text);
}

#[test]
fn titles_above_the_header_name_no_column_and_are_no_data() {
    for titles in
        [&["Sales"][..], &["Sales,,", ",,"], &["Sales", "of March"], &["Sales,March,"], &["Printed,2026-01-31,"]]
    {
        let layout = layout(&[titles, &["id,name,price", "1,a,1.5", "2,b,2"]].concat());
        assert_eq!(kinds(&layout), [("id", Kind::Int), ("name", Kind::Text), ("price", Kind::Float)], "{titles:?}");
        assert!(titles.iter().all(|title| layout.format.is_heading(&title.split(',').collect::<Vec<_>>())));
    }
    assert_eq!(kinds(&layout(&["People,", "name,city", "Ann,Oslo"])), [("name", Kind::Text), ("city", Kind::Text)]);
}

#[test]
fn a_short_header_or_first_row_is_no_title() {
    assert_eq!(kinds(&layout(&["name,city,", "Ann,Oslo,x", "Bob,Rome,y"])).len(), 3);
    assert!(!layout(&["name,city,", "Ann,Oslo,x", "Bob,Rome,y"]).format.is_heading(&["Ann", "Oslo", "x"]));
    assert_eq!(kinds(&layout(&["name,n,", "a,1,", "b,2,x"]))[..2], [("name", Kind::Text), ("n", Kind::Int)]);
    assert!(!layout(&["a,", "b,1", "c,2"]).format.is_heading(&["a", ""]));
}

#[test]
fn dates_and_numbers_are_read_as_they_are_spelled_or_called_ambiguous() {
    let date = Value::Date(31);
    for values in [["1970-02-01"; 2], ["1970/02/01"; 2], ["1 Feb 1970"; 2], ["February 1, 1970"; 2], ["01.02.1970"; 2]]
    {
        assert_eq!(second_column(&values).1, date, "{values:?}");
    }
    assert_eq!(second_column(&["01/02/1970", "13/02/1970"]), (Spelling::DayFirst, date.clone()));
    assert_eq!(second_column(&["2/1/1970", "2/13/1970"]), (Spelling::MonthFirst, date));
    assert_eq!(second_column(&["1/1/1970 1:00 PM", "2/13/1970"]).1, Value::Timestamp(13 * 3_600_000_000));
    assert_eq!(second_column(&["1.234,5", "2"]), (Spelling::DecimalComma, Value::Float(1234.5)));
    for values in [["01/02/1970", "03/04/1970"], ["13/02/1970", "02/13/1970"], ["1,234", "5"]] {
        assert!(matches!(second_column(&values).0, Spelling::Ambiguous(_)), "{values:?}");
    }
}

#[test]
fn no_input_makes_a_survey_or_its_columns_panic() {
    let pieces = ["{", "}", "\"", "a", ":", ",", ";", "1", "-", ".", "/", "\\", "é", "\n", " ", "2026", "null", "\0"];
    let mut random = fastrand::Rng::with_seed(10);
    let mut text = || (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
    let mut values = 0;
    for _ in 0..2_000 {
        let records = [text(), text(), text()];
        if Survey::new(&[records.to_vec()], None).is_err() {
            continue;
        }
        let layout = layout(&records.each_ref().map(String::as_str));
        for column in layout.columns.iter().flat_map(|it| [it.clone(), Column { kind: Kind::Date, ..it.clone() }]) {
            values += usize::from(column.csv_value(&text()).is_ok()) + usize::from(column.json_value(&text()).is_ok());
        }
    }
    assert!(values > 100);
}
