//! Answers across captures, worked out from the tables of a lake.
