//! The settings that `--perf_options_list` tries.

use std::hash::{BuildHasher, RandomState};

use super::Settings;

pub const GPU: Settings = Settings { use_gpu: true, threads: 1, use_xnnpack: true };

pub fn cpu() -> impl Iterator<Item = Settings> {
    let pair = |threads| [false, true].map(|use_xnnpack| Settings { use_gpu: false, threads, use_xnnpack });
    [1, 2, 4].into_iter().flat_map(pair)
}

/// Another order each time, so that a machine that warms up does not always favour the same settings.
pub fn shuffle(settings: &mut [Settings]) {
    let random = RandomState::new();
    settings.sort_by_key(|settings| random.hash_one((settings.use_gpu, settings.threads, settings.use_xnnpack)));
}
