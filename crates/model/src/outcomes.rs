//! How the latest commands ended, so that one that is sent again after a lost reply takes effect once.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::Result;

const REMEMBERED: usize = 1024;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcomes(VecDeque<(u128, Result<()>)>);

impl Outcomes {
    pub fn of(&self, request: u128) -> Option<&Result<()>> {
        self.0.iter().rev().find(|(id, _)| *id == request).map(|(_, outcome)| outcome)
    }

    pub fn record(&mut self, request: u128, outcome: Result<()>) {
        if self.0.len() == REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back((request, outcome));
    }
}
