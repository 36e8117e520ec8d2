//! Benchmarks of LiteRT (TensorFlow Lite) models. See `docs/models.md`.
//!
//! The runtime is loaded only by a worker process, which never opens a lake. So its crashes harm nothing, and each
//! benchmark starts with fresh memory.

mod api;
mod element;
mod failure;
mod files;
mod inputs;
mod machine;
mod measure;
mod profile;
mod record;
mod request;
pub mod sweep;
pub mod worker;

pub use files::{Library, ModelFile};
pub use measure::Measurement;
pub use record::{Benchmark, store};
pub use request::{Layers, Pace, Phase, Request, Settings, ValueRange};
