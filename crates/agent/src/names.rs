//! What file names say about rotation, and the partition key that a log's name gives.

use std::path::{Path, PathBuf};

use tristream_model::limits::MAX_KEY_CHARS;
use twox_hash::XxHash3_64;

const SEPARATORS: [char; 3] = ['.', '-', '_'];
const DATE_DIGITS: usize = 8;

/// A log that a file may have been rotated out of.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Origin {
    pub log: PathBuf,
    /// True of `app.log.1`, which can hardly be anything else, and false of `app.1.log`.
    pub is_evident: bool,
}

/// The shortest names first.
pub(crate) fn origins(path: &Path) -> Vec<Origin> {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return Vec::new() };
    let origin = |name: &str, is_evident| Origin { log: path.with_file_name(name), is_evident };
    let mut origins: Vec<_> = bases(name).map(|base| origin(base, true)).collect();
    if let Some((stem, extension)) = name.rsplit_once('.') {
        origins.extend(bases(stem).map(|base| origin(&format!("{base}.{extension}"), false)));
    }
    origins
}

/// What is left of `name` without a number or a date at its end. `worker-2` is a name in its own right.
fn bases(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices(SEPARATORS).filter_map(move |(at, separator)| {
        let (base, suffix) = (&name[..at], &name[at + 1..]);
        let is_number = suffix.starts_with(|first: char| first.is_ascii_digit())
            && suffix.chars().all(|char| char.is_ascii_digit() || char == 'T' || SEPARATORS.contains(&char));
        let is_date = suffix.bytes().filter(u8::is_ascii_digit).count() >= DATE_DIGITS;
        (is_number && at > 0 && (separator == "." || base.contains('.') || is_date)).then_some(base)
    })
}

/// The 2 of `app.log.2`, which is older than `app.log.1`.
pub(crate) fn generation(path: &Path) -> u16 {
    path.extension().and_then(|number| number.to_str()?.parse().ok()).unwrap_or(0)
}

/// A key that is too long keeps its end, behind a hash of the whole.
pub(crate) fn partition_key(host: &str, log: &Path) -> String {
    let key = format!("{host}:{}", log.display());
    let chars = key.chars().count();
    if chars <= MAX_KEY_CHARS {
        return key;
    }
    let hash = format!("{:016x}:", XxHash3_64::oneshot(key.as_bytes()));
    hash.chars().chain(key.chars().skip(chars + hash.len() - MAX_KEY_CHARS)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_names_of_rotated_files_are_recognised() {
        let first = |name: &str| origins(&Path::new("/log").join(name)).into_iter().next();
        for (name, log, is_evident) in [
            ("app.log.1", "app.log", true),
            ("syslog.12", "syslog", true),
            ("messages-20260131", "messages", true),
            ("app.log.2026-01-31_09", "app.log", true),
            ("app.1.log", "app.log", false),
            ("app-2026-01-31T09-00-00.000.log", "app.log", false),
        ] {
            assert_eq!(first(name), Some(Origin { log: Path::new("/log").join(log), is_evident }), "{name}");
        }
        for name in ["app.log", "worker-2", "worker-2.log", "app-error.log", ".1", "é."] {
            assert_eq!(first(name), None, "{name}");
        }
    }

    #[test]
    fn long_paths_give_keys_that_fit_and_differ() {
        assert_eq!(partition_key("web-1", Path::new("/log/app.log")), "web-1:/log/app.log");
        let [a, b] = ["a", "b"].map(|top| partition_key("web-1", &Path::new(top).join("é".repeat(300))));
        assert!(a != b && a.chars().count() == MAX_KEY_CHARS && a.ends_with('é'));
    }
}
