//! Objects as files under the delivery root. A file appears whole, and is on disk when its write returns.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use uuid::Uuid;

use super::Body;

/// Holds a random text, by which nodes tell whether their roots are one folder.
const MARK_FILE: &str = ".tristream-root";
/// No pipeline's folder has a name that begins with a dot.
const STAGING: &str = ".staging";
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
const REMEMBERED_FOLDERS: usize = 4096;

pub(crate) struct Root {
    path: PathBuf,
    pub mark: String,
    /// Folders whose own entries, and their ancestors', are known to be on disk.
    durable: Mutex<HashSet<PathBuf>>,
}

impl Root {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        fs::create_dir_all(path.join(STAGING))?;
        let mut root = Self { path, mark: String::new(), durable: Mutex::default() };
        let mark_file = root.path.join(MARK_FILE);
        if !mark_file.try_exists()? {
            // Unlike a rename, a link fails if another node has been quicker.
            let staged = root.stage(&format!("1 {}\n", Uuid::new_v4()).into())?;
            let linked = fs::hard_link(&staged, &mark_file);
            fs::remove_file(staged)?;
            unless(ErrorKind::AlreadyExists, linked)?;
            File::open(&root.path)?.sync_all()?;
        }
        root.mark = fs::read_to_string(mark_file)?;
        for entry in fs::read_dir(root.path.join(STAGING))?.flatten() {
            let age = entry.metadata().and_then(|it| it.modified()).ok().and_then(|time| time.elapsed().ok());
            if age > Some(ABANDONED_AFTER) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(root)
    }

    pub fn put(&self, folder: &str, key: &str, body: &Body) -> io::Result<()> {
        let file = self.file(folder, key)?;
        let parent = file.parent().unwrap_or(&self.path);
        let staged = self.stage(body)?;
        let is_new = !parent.is_dir() || !self.durable.lock().contains(parent);
        fs::create_dir_all(parent).and_then(|()| fs::rename(&staged, &file)).inspect_err(|_| {
            let _ = fs::remove_file(&staged);
        })?;
        let folders = parent.ancestors().take_while(|folder| folder.starts_with(&self.path));
        for folder in folders.take(if is_new { usize::MAX } else { 1 }) {
            File::open(folder)?.sync_all()?;
        }
        let mut durable = self.durable.lock();
        if durable.len() >= REMEMBERED_FOLDERS {
            durable.clear();
        }
        durable.insert(parent.into());
        Ok(())
    }

    pub fn delete(&self, folder: &str, key: &str) -> io::Result<()> {
        let file = self.file(folder, key)?;
        let removed = fs::remove_file(&file).and_then(|()| File::open(file.parent().unwrap_or(&self.path))?.sync_all());
        unless(ErrorKind::NotFound, removed)
    }

    fn file(&self, folder: &str, key: &str) -> io::Result<PathBuf> {
        // A shared volume that is no longer mounted leaves an empty folder in its place.
        if fs::read_to_string(self.path.join(MARK_FILE)).ok().as_ref() != Some(&self.mark) {
            return Err(io::Error::other(format!("the delivery root has lost its {MARK_FILE}; is it still mounted?")));
        }
        let within = Path::new(folder).join(key);
        match within.components().all(|part| matches!(part, Component::Normal(_))) {
            true => Ok(self.path.join(within)),
            false => Err(io::Error::other("the key leads out of the folder")),
        }
    }

    fn stage(&self, body: &Body) -> io::Result<PathBuf> {
        let path = self.path.join(STAGING).join(Uuid::new_v4().to_string());
        fs::create_dir_all(self.path.join(STAGING))?;
        let written = File::create_new(&path).and_then(|file| body.write_to(&file).and_then(|()| file.sync_data()));
        written.map(|()| path.clone()).inspect_err(|_| {
            let _ = fs::remove_file(&path);
        })
    }
}

fn unless(harmless: ErrorKind, outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == harmless { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roots_share_a_mark_only_if_they_are_one_folder_and_nothing_is_written_outside_or_without_it() {
        let scratch = tempfile::tempdir().unwrap();
        let [ours, same, other] = ["a", "a", "b"].map(|name| Root::open(scratch.path().join(name)).unwrap());
        assert!(ours.mark == same.mark && ours.mark != other.mark);

        ours.put("logs", "2027/one", &"first".into()).unwrap();
        same.put("logs", "2027/one", &"again".into()).unwrap();
        assert_eq!(fs::read(scratch.path().join("a/logs/2027/one")).unwrap(), b"again");
        for outside in ["../../escaped", scratch.path().join("escaped").to_str().unwrap()] {
            assert!(ours.put("logs", outside, &"x".into()).is_err());
        }
        assert!(!scratch.path().join("escaped").exists());
        assert_eq!(fs::read_dir(scratch.path().join("a").join(STAGING)).unwrap().count(), 0);

        fs::remove_file(scratch.path().join("a").join(MARK_FILE)).unwrap();
        assert!(ours.put("logs", "two", &"x".into()).unwrap_err().to_string().contains("mounted"));
    }
}
