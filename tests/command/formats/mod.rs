//! Riegeli files, limits, and what fuzzing found.
