//! Byte streams between simulated hosts. As with TCP, a cut link holds bytes back and loses none.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc;
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tristream_node::{Incoming, Network, Socket};

pub type Host = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cut {
    /// Nothing gets from the first host to the second.
    Packets(Host, Host),
    /// The connections that the first host makes to the second are dead, and those the other way work.
    Calls(Host, Host),
    /// The host has no power, so it does not even refuse connections.
    Dark(Host),
}

#[derive(Clone, Default)]
pub struct Wires(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    now_ms: u64,
    listeners: BTreeMap<Host, mpsc::UnboundedSender<Box<dyn Socket>>>,
    /// A connection is the pipes `2n` and `2n + 1`; the first leads away from the caller.
    pipes: BTreeMap<u64, Pipe>,
    next_pipe: u64,
    /// The pipes with something on its way.
    busy: BTreeSet<u64>,
    cuts: BTreeSet<Cut>,
    delays_ms: BTreeMap<Host, u64>,
}

struct Pipe {
    from: Host,
    to: Host,
    /// With the time at which each piece arrives. An empty piece ends the stream.
    travelling: VecDeque<(u64, Bytes)>,
    arrived: VecDeque<Bytes>,
    reader: Option<Waker>,
}

pub fn address(host: Host) -> String {
    format!("host-{host}")
}

impl State {
    fn is_cut(&self, from: Host, to: Host, from_calls: bool) -> bool {
        let calls = if from_calls { Cut::Calls(from, to) } else { Cut::Calls(to, from) };
        [Cut::Packets(from, to), calls, Cut::Dark(from), Cut::Dark(to)].iter().any(|cut| self.cuts.contains(cut))
    }

    fn send(&mut self, id: u64, piece: Bytes) {
        let Some(pipe) = self.pipes.get_mut(&id) else { return };
        let delay_ms = self.delays_ms.get(&pipe.from).max(self.delays_ms.get(&pipe.to)).copied().unwrap_or(1);
        pipe.travelling.push_back((self.now_ms + fastrand::u64(..=delay_ms), piece));
        self.busy.insert(id);
    }
}

impl Wires {
    pub fn listen(&self, host: Host) -> Incoming {
        let (listener, sockets) = mpsc::unbounded();
        self.0.lock().listeners.insert(host, listener);
        sockets.map(|socket| ready(Ok(socket)).boxed()).boxed()
    }

    pub fn dialer(&self, host: Host) -> Arc<dyn Network> {
        Arc::new(Dialer { wires: self.clone(), host })
    }

    /// Hands over what has arrived by `now_ms`, and says whether anything had.
    pub fn deliver(&self, now_ms: u64) -> bool {
        let state = &mut *self.0.lock();
        let mut delivered = false;
        state.now_ms = now_ms;
        for id in std::mem::take(&mut state.busy) {
            let Some(pipe) = state.pipes.get(&id) else { continue };
            let is_cut = state.is_cut(pipe.from, pipe.to, id % 2 == 0);
            let pipe = state.pipes.get_mut(&id).unwrap();
            while let Some((_, piece)) = pipe.travelling.pop_front_if(|(due_ms, _)| !is_cut && *due_ms <= now_ms) {
                pipe.arrived.push_back(piece);
                pipe.reader.take().into_iter().for_each(Waker::wake);
                delivered = true;
            }
            if !is_cut && !pipe.travelling.is_empty() {
                state.busy.insert(id);
            }
        }
        delivered
    }

    pub fn cut(&self, cut: Cut) {
        self.0.lock().cuts.insert(cut);
    }

    pub fn mend(&self, is_mended: impl Fn(&Cut) -> bool) {
        let state = &mut *self.0.lock();
        state.cuts.retain(|cut| !is_mended(cut));
        state.busy.extend(state.pipes.keys());
    }

    /// Whatever the host sends or gets takes up to this long.
    pub fn delay(&self, host: Host, most_ms: u64) {
        self.0.lock().delays_ms.insert(host, most_ms);
    }

    /// Ends the host's connections, and loses what is on its way.
    pub fn reset(&self, host: Host) {
        let state = &mut *self.0.lock();
        for (id, pipe) in state.pipes.iter_mut().filter(|(_, pipe)| pipe.from == host || pipe.to == host) {
            pipe.travelling = [(0, Bytes::new())].into();
            state.busy.insert(*id);
        }
    }
}

struct Dialer {
    wires: Wires,
    host: Host,
}

impl Network for Dialer {
    fn connect<'a>(&'a self, address: &'a str) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let (caller, callee) = (self.host, address.trim_start_matches("host-").parse().unwrap());
        let is_cut = move |state: &State| state.is_cut(caller, callee, true) || state.is_cut(callee, caller, false);
        async move {
            while is_cut(&self.wires.0.lock()) {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            let mut state = self.wires.0.lock();
            let listener = state.listeners.get(&callee).cloned().ok_or(io::ErrorKind::ConnectionRefused)?;
            let out = state.next_pipe;
            state.next_pipe += 2;
            for (id, from, to) in [(out, caller, callee), (out + 1, callee, caller)] {
                let (travelling, arrived) = Default::default();
                state.pipes.insert(id, Pipe { from, to, travelling, arrived, reader: None });
            }
            drop(state);
            let [near, far] = [out, out + 1].map(|out| Box::new(End { wires: self.wires.clone(), out }));
            listener.unbounded_send(far).map_err(|_| io::ErrorKind::ConnectionRefused)?;
            Ok(near as Box<dyn Socket>)
        }
        .boxed()
    }
}

struct End {
    wires: Wires,
    out: u64,
}

impl AsyncRead for End {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let mut state = self.wires.0.lock();
        let pipe = state.pipes.get_mut(&(self.out ^ 1)).unwrap();
        let Some(piece) = pipe.arrived.front_mut() else {
            pipe.reader = Some(context.waker().clone());
            return Poll::Pending;
        };
        if !piece.is_empty() {
            buffer.put_slice(&piece.split_to(piece.len().min(buffer.remaining())));
            pipe.arrived.pop_front_if(|piece| piece.is_empty());
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for End {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !bytes.is_empty() {
            self.wires.0.lock().send(self.out, Bytes::copy_from_slice(bytes));
        }
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

impl Drop for End {
    fn drop(&mut self) {
        let mut state = self.wires.0.lock();
        state.send(self.out, Bytes::new());
        let incoming = state.pipes.remove(&(self.out ^ 1));
        // Its waker may be the last hold on a task that owns another end.
        drop(state);
        drop(incoming);
    }
}
