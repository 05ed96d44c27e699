//! The state folder: a lock, and one file that is replaced whole.
//!
//! The file is a magic line, a format version, the state in postcard, and a CRC-32 of all that.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::AgentError;
use crate::state::State;

const STATE: &str = "state";
const NEW_STATE: &str = "state.new";
const LOCK: &str = "lock";
pub(crate) const OWN_FILES: [&str; 3] = [STATE, NEW_STATE, LOCK];

const MAGIC: &[u8] = b"tristream agent\n";
const FORMAT_VERSION: u8 = 1;
/// A look at the status holds the lock for a moment, and so does an agent that has just been killed.
const LOCK_ATTEMPTS: usize = 40;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct Folder {
    path: PathBuf,
    saved: Vec<u8>,
    _lock: File,
}

impl Folder {
    pub fn lock(path: &Path) -> Result<Self, AgentError> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed(path))?;
        let lock = File::create(path.join(LOCK)).map_err(failed(path))?;
        for _ in 0..LOCK_ATTEMPTS {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path: path.to_owned(), saved: Vec::new(), _lock: lock }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(failed(path)(error)),
            }
        }
        Err(AgentError::Locked(path.to_owned()))
    }

    /// Returns once the state would survive a power cut. It writes nothing if nothing has changed.
    pub fn save(&mut self, state: &State) -> Result<(), AgentError> {
        let bytes = encode(state).map_err(failed(&self.path))?;
        if bytes != self.saved {
            self.replace(&bytes).map_err(failed(&self.path))?;
            self.saved = bytes;
        }
        Ok(())
    }

    fn replace(&self, bytes: &[u8]) -> io::Result<()> {
        // Private, because it holds the first bytes of each file.
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(self.path.join(NEW_STATE))?;
        file.write_all(bytes)?;
        file.sync_data()?;
        fs::rename(self.path.join(NEW_STATE), self.path.join(STATE))?;
        File::open(&self.path)?.sync_all()
    }
}

/// `None` if no agent has run here. It needs no lock.
pub(crate) fn load(folder: &Path) -> Result<Option<State>, AgentError> {
    let file = folder.join(STATE);
    match fs::read(&file) {
        Ok(bytes) => decode(&bytes, file).map(Some),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(failed(folder)(error)),
    }
}

pub(crate) fn is_locked(folder: &Path) -> bool {
    File::open(folder.join(LOCK)).is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn failed(folder: &Path) -> impl Fn(io::Error) -> AgentError {
    |source| AgentError::StateFolder { folder: folder.to_owned(), source }
}

fn encode(state: &State) -> io::Result<Vec<u8>> {
    let mut bytes = postcard::to_extend(state, [MAGIC, &[FORMAT_VERSION]].concat()).map_err(io::Error::other)?;
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

fn decode(bytes: &[u8], file: PathBuf) -> Result<State, AgentError> {
    let intact = bytes.split_last_chunk().filter(|(body, sum)| crc32fast::hash(body).to_le_bytes() == **sum);
    match intact.and_then(|(body, _)| body.strip_prefix(MAGIC)?.split_first()) {
        Some((&FORMAT_VERSION, state)) => postcard::from_bytes(state).map_err(|_| AgentError::Damaged(file)),
        Some((&version, _)) => Err(AgentError::NewerFormat { file, version }),
        None => Err(AgentError::Damaged(file)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_damage_is_noticed_and_a_newer_format_is_named() {
        let bytes = encode(&State { stream: "logs".into(), ..State::default() }).unwrap();
        let decode = |bytes: &[u8]| decode(bytes, PathBuf::new());
        assert_eq!(decode(&bytes).unwrap().stream, "logs");
        for at in 0..bytes.len() {
            let mut flipped = bytes.clone();
            flipped[at] ^= 1;
            assert!(matches!(decode(&flipped), Err(AgentError::Damaged(_))));
            assert!(matches!(decode(&bytes[..at]), Err(AgentError::Damaged(_))));
        }
        let mut newer = [MAGIC, &[FORMAT_VERSION + 1]].concat();
        newer.extend(crc32fast::hash(&newer).to_le_bytes());
        assert!(matches!(decode(&newer), Err(AgentError::NewerFormat { version: 2, .. })));
    }
}
