//! Stragglers, comparisons and rollups.
