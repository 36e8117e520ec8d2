//! The Rust API. It is a promise, so it shows none of the engine's own types.

mod ingest;
mod read;

pub use ingest::{Ingest, Ingested};
pub use read::{Batches, read, read_lake};

/// Why something could not be done. Its text names the file, the cause and what to do.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] pub(crate) crate::error::Error);

impl Error {
    /// Whether an argument was at fault, as with the command's exit status 2.
    pub fn is_usage(&self) -> bool {
        matches!(self.0, crate::error::Error::Usage(_))
    }
}

/// A file that was left out because it is not a sound profile.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Rejected {
    /// Its path or URL.
    pub path: std::path::PathBuf,
    /// The cause, and what to do.
    pub message: String,
}

impl Rejected {
    fn of(rejection: &crate::source::Rejection) -> Self {
        Self { path: rejection.path.clone(), message: rejection.reason.to_string() }
    }
}
