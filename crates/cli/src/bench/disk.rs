//! What a disk gives three plain synced writers: the yardstick for three zones that share it.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use memmap2::MmapMut;
use tristream_model::limits::MIB;

use super::report::Disk;

const WRITERS: usize = 3;
/// A fast disk takes gigabytes in this time.
const LONGEST_RUN: Duration = Duration::from_secs(5);
/// Holds a whole huge page wherever it is placed.
const BUFFER_BYTES: usize = 4 * MIB;

/// Readies a new file, and the memory that is written to it.
type Prepare = fn(&File, &MmapMut) -> io::Result<()>;

const KINDS: &[(&str, Prepare)] = &[
    ("buffered", |_, _| Ok(())),
    #[cfg(target_os = "linux")]
    ("direct", |file, buffer| {
        // Only a hint, which spares direct writes some work.
        let _ = buffer.advise(memmap2::Advice::HugePage);
        Ok(rustix::fs::fcntl_setfl(file, rustix::fs::OFlags::DIRECT)?)
    }),
];

pub fn measure(folder: &Path, duration: Duration) -> anyhow::Result<Vec<Disk>> {
    let duration = duration.min(LONGEST_RUN);
    let run = |&(kind, prepare): &(&'static str, Prepare)| {
        let mib_per_second = std::thread::scope(|scope| {
            let writers = [(); WRITERS].map(|()| scope.spawn(|| append(folder, prepare, duration)));
            // The files are freed only when all have finished, since freeing loads the disk too.
            let ends = writers.map(|writer| writer.join().map_err(|_| anyhow!("a writer panicked")));
            ends.into_iter().map(|end| Ok(end??.0)).sum::<anyhow::Result<f64>>()
        });
        let mib_per_second =
            mib_per_second.with_context(|| format!("cannot make {kind} writes in {}", folder.display()))?;
        Ok(Disk { kind, mib_per_second, put_share: None })
    };
    KINDS.iter().map(run).collect()
}

/// Appends and syncs 1 MiB at a time to a file that has no name. Returns MiB a second, and the file.
fn append(folder: &Path, prepare: Prepare, duration: Duration) -> io::Result<(f64, File)> {
    let mut file = tempfile::tempfile_in(folder)?;
    let mut buffer = MmapMut::map_anon(BUFFER_BYTES)?;
    prepare(&file, &buffer)?;
    let aligned = buffer.as_ptr().addr().next_multiple_of(2 * MIB) - buffer.as_ptr().addr();
    let block = &mut buffer[aligned..][..MIB];
    fastrand::fill(block);
    let (began, mut written_mib) = (Instant::now(), 0.0);
    while began.elapsed() < duration {
        file.write_all(block)?;
        file.sync_data()?;
        written_mib += 1.0;
    }
    Ok((written_mib / began.elapsed().as_secs_f64(), file))
}
