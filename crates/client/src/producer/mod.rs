//! Buffers single records into pipelined batches.
