//! The kinds of work in a step, and how an event's kind is told.

use crate::hlo;
use crate::stages::ops::is_container;
use crate::stages::ops::name::{OpName, is_infeed, starts_with_any_case};

/// Each hides those after it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Work {
    Compute16,
    Compute,
    DeviceToHost,
    DeviceToDevice,
    InputWait,
    Collective,
    Launch,
    HostToDevice,
    HostCopy,
    HostCompute,
}

use Work::*;

/// Those in capitals are how AMD's matrix kernels give their types.
const SIXTEEN_BIT_MARKS: &str =
    "half fp16 bf16 bfloat16 f16f16 hgemm h884 h1688 h16816 nvjet_h nvjet_t _BBS_ _BSS_ _HHS_ _HSS_";

impl Work {
    pub const COUNT: usize = 10;
    pub const ALL: [Self; Self::COUNT] = [
        Compute16,
        Compute,
        DeviceToHost,
        DeviceToDevice,
        InputWait,
        Collective,
        Launch,
        HostToDevice,
        HostCopy,
        HostCompute,
    ];
    pub const ON_GPU: [Self; 6] = [Compute16, Compute, DeviceToHost, DeviceToDevice, Collective, HostToDevice];
    pub const ON_TPU: [Self; 6] = [Compute, DeviceToHost, DeviceToDevice, InputWait, Collective, HostToDevice];
    pub const ON_CPU: [Self; 5] = [InputWait, HostToDevice, Collective, HostCopy, HostCompute];

    pub fn is_copy(self) -> bool {
        matches!(self, DeviceToHost | DeviceToDevice | HostToDevice | HostCopy)
    }

    /// `None` for events that only wrap other work.
    pub fn on_host(name: &str) -> Option<Self> {
        let starts_with_any = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let is_marker = starts_with_any(&["train", "test", "TraceContext"]) && !name.contains('/');
        if is_marker || starts_with_any(&["EagerExecute", "EagerLocalExecute", "EagerKernelExecute", "FunctionRun"]) {
            return None;
        }
        Some(match copy_by_name(name) {
            Some(copy @ (HostToDevice | HostCopy)) => copy,
            _ if is_infeed(OpName::parse(name).op_type) => HostToDevice,
            _ if name.starts_with("IteratorGetNext") => InputWait,
            _ if hlo::Collective::of_hlo(name).is_some() => Collective,
            _ => HostCompute,
        })
    }

    pub fn on_gpu(name: &str) -> Self {
        match copy_by_name(name) {
            Some(copy) => copy,
            None if ["nccl", "rccl", "msccl"].iter().any(|library| starts_with_any_case(name, library)) => Collective,
            None if SIXTEEN_BIT_MARKS.split(' ').any(|mark| name.contains(mark)) => Compute16,
            None => Compute,
        }
    }

    /// For a copy whose name does not give its direction.
    pub fn of_copy_details(details: &str) -> Option<Self> {
        let is_device = |side| {
            let kind = details.split_ascii_whitespace().find_map(|token| token.strip_prefix(side))?;
            Some(kind.starts_with("device") || kind == "array").filter(|_| kind != "unknown")
        };
        Some(match (is_device("kind_src:")?, is_device("kind_dst:")?) {
            (false, true) => HostToDevice,
            (true, false) => DeviceToHost,
            (true, true) => DeviceToDevice,
            (false, false) => HostCopy,
        })
    }

    /// `None` for containers, whose own time is spent between their ops.
    pub fn on_tpu(category: &str, name: &str) -> Option<Self> {
        Some(match category {
            _ if is_container(category) => return None,
            "infeed" => InputWait,
            "outfeed" | "host send" | "host send-done" => DeviceToHost,
            "host recv" | "host recv-done" => HostToDevice,
            _ if hlo::Collective::of_hlo(category).or(hlo::Collective::of_hlo(name)).is_some() => Collective,
            "copy-start" | "copy-done" | "async-start" | "async-done" => DeviceToDevice,
            _ => Compute,
        })
    }
}

fn copy_by_name(name: &str) -> Option<Work> {
    let spellings: [(&[&str], Work); 4] = [
        (&["MemcpyH2D", "MemcpyHToD", "CopyHostToDevice"], HostToDevice),
        (&["MemcpyD2H", "MemcpyDToH", "CopyDeviceToHost"], DeviceToHost),
        (
            &["MemcpyD2D", "MemcpyDToD", "MemcpyP2P", "MemcpyPToP", "CopyDeviceToDevice", "__amd_rocclr_copyBuffer"],
            DeviceToDevice,
        ),
        (&["MemcpyH2H", "MemcpyHToH", "CopyHostToHost"], HostCopy),
    ];
    let found =
        spellings.into_iter().find(|(prefixes, _)| prefixes.iter().any(|prefix| starts_with_any_case(name, prefix)));
    found.map(|(_, work)| work)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_and_collectives_are_not_compute() {
        let names = ["MemcpyH2D", "MEMCPYDtoH", "CopyDeviceToDevice", "ncclAllReduce_bf16", "gemm_bf16", "gemm"];
        assert_eq!(
            names.map(Work::on_gpu),
            [HostToDevice, DeviceToHost, DeviceToDevice, Collective, Compute16, Compute]
        );
        assert_eq!(Work::of_copy_details("kind_src:pinned kind_dst:device size:4"), Some(HostToDevice));
        assert_eq!(Work::of_copy_details("kind_src:unknown kind_dst:device"), None);
        let categories = ["copy", "all-gather-start", "while", "infeed"];
        assert_eq!(
            categories.map(|category| Work::on_tpu(category, "")),
            [Some(Compute), Some(Collective), None, Some(InputWait)]
        );
    }
}
