//! The formats that a profile comes in, and the limits on what it holds.

mod archives;
mod limits;
mod riegeli;
