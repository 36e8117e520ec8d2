//! Tests of the `xlake` command, as a user runs it.

mod bad_input;
mod captures;
mod commits;
mod events;
mod exports;
mod fleet;
mod formats;
mod grouping;
mod hlo;
mod identity;
mod invariance;
mod ops;
mod pipelines;
mod show;
mod steps;
mod support;
mod timeline;
mod tools;
