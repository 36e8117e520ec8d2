//! Facts about this machine and this process.

/// The value of a `key: value` line, as Linux has them in `/proc`.
fn stated(path: &str, key: &str) -> Option<String> {
    let text = std::fs::read_to_string(path).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == key)?;
    Some(value.trim().to_owned())
}

pub fn name() -> Option<String> {
    gethostname::gethostname().into_string().ok().filter(|name| !name.is_empty())
}

pub fn processor() -> String {
    let model = if cfg!(target_os = "macos") {
        let asked = std::process::Command::new("sysctl").args(["-n", "machdep.cpu.brand_string"]).output();
        asked.ok().map(|output| String::from_utf8_lossy(&output.stdout).trim().to_owned())
    } else if cfg!(windows) {
        std::env::var("PROCESSOR_IDENTIFIER").ok()
    } else {
        ["model name", "Model", "Hardware"].into_iter().find_map(|key| stated("/proc/cpuinfo", key))
    };
    model.filter(|model| !model.is_empty()).unwrap_or(std::env::consts::ARCH.into())
}

pub fn resident_bytes() -> Option<i64> {
    memory_stats::memory_stats().map(|usage| usage.physical_mem as i64)
}

/// The kernel's own high-water mark, which misses no peak and needs no thread. Only Linux tells it.
pub fn peak_resident_bytes() -> Option<i64> {
    Some(1024 * stated("/proc/self/status", "VmHWM")?.strip_suffix("kB")?.trim().parse::<i64>().ok()?)
}
