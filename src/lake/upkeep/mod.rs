//! What keeps a lake in order between ingests.

mod compact;
mod forget;
mod labels;
mod missing;
mod rejections;
mod runs;
mod verify;

pub use compact::{compact, migrate};
pub use forget::{Selection, forget};
pub use labels::{edit_labels, push_labels, replace_labels};
pub use missing::MissingFiles;
pub use rejections::{push_rejection, write_rejections};
pub use runs::{Counts, Run};
pub use verify::verify;
