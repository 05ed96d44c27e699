//! The one word for how a node is.

#[derive(Debug, Clone, Copy)]
pub struct NodeHealth {
    pub up: bool,
    pub ready: bool,
    pub disk_full: bool,
    pub draining: bool,
}

impl NodeHealth {
    /// The most pressing thing that is true of it.
    pub fn word(self) -> &'static str {
        match self {
            Self { up: false, .. } => "down",
            Self { disk_full: true, .. } => "disk full",
            Self { draining: true, .. } => "draining",
            Self { ready: false, .. } => "catching up",
            _ => "ready",
        }
    }
}
