//! What this process takes of the machine: threads and open files.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};

/// With `shares_cores` it has a thread for every third core, since threads that only wait for one slow the other zones.
pub fn runtime(shares_cores: bool) -> io::Result<Runtime> {
    let mut builder = Builder::new_multi_thread();
    if shares_cores && std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        builder.worker_threads(std::thread::available_parallelism()?.get().div_ceil(3));
    }
    builder.enable_all().build()
}

/// To the most that the system allows.
pub fn raise_file_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
