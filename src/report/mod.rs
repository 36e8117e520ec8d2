//! One HTML file that shows a capture, a benchmark, a comparison or the fleet. See `docs/report.md`.
//!
//! This side chooses rows from a lake's tables, each set with the SQL that gives it. The scripts in `page/` draw them.

mod benchmark;
mod capture;
mod comparison;
mod fleet;
mod page;
mod query;

pub use benchmark::benchmark;
pub use capture::{TABLES, capture};
pub use comparison::ComparisonPage;
pub use fleet::fleet;
pub use page::{Page, check_replaceable};
