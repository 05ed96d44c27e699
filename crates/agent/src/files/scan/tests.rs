//! Rotations that fall between a listing and the first look into a file.

use std::fs;
use std::time::{Duration, SystemTime};

use super::*;
use crate::{Options, Oversized};

/// The text of each followed file, in the order in which they would be read.
fn order_after(rotate: impl FnOnce(&Path, &mut dyn FnMut())) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("app.log");
    let options = Options {
        stream: "s".into(),
        globs: vec![log.display().to_string()],
        state_dir: folder.path().join("state"),
        begin: Begin::Start,
        key: None,
        record_start: None,
        record_wait: Duration::ZERO,
        rotated_wait: Duration::ZERO,
        max_line_bytes: 1024,
        oversized: Oversized::Split,
        poll: Duration::ZERO,
        once: true,
    };
    write(&log, "first\n", 3);
    let (mut files, mut state) = (Files::new(&options).unwrap(), State::default());
    let mut scan = Scan::new(&mut files, &mut state, 0);
    let listing = scan.list();
    rotate(&log, &mut || scan.discover(&listing, Begin::Start));
    scan.finish(listing, Begin::Start);

    let mut followed: Vec<_> = state.files.values().collect();
    followed.sort_by_key(|it| it.turn);
    followed.into_iter().map(|it| fs::read_to_string(&it.path).unwrap()).collect()
}

fn write(path: &Path, text: &str, seconds_ago: u64) {
    fs::write(path, text).unwrap();
    File::open(path).unwrap().set_modified(SystemTime::now() - Duration::from_secs(seconds_ago)).unwrap();
}

fn copy_and_truncate(log: &Path) {
    write(&log.with_extension("log.2"), "first\n", 2);
    write(log, "second\n", 1);
}

#[test]
fn a_copy_that_the_listing_lacks_still_comes_first() {
    assert_eq!(order_after(|log, _| copy_and_truncate(log)), ["first\n", "second\n"]);
}

#[test]
fn it_also_comes_before_a_successor_that_has_been_renamed_by_the_time_it_is_found() {
    let order = order_after(|log, look| {
        copy_and_truncate(log);
        look();
        fs::rename(log, log.with_extension("log.1")).unwrap();
        write(log, "third\n", 0);
    });
    assert_eq!(order, ["first\n", "second\n", "third\n"]);
}
