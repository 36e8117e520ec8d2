//! The ops by which devices exchange data.

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Collective(pub &'static str);

/// An async collective is two ops.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Phase {
    Whole,
    Start,
    Done,
}

impl Collective {
    /// From an opcode, a category or an instruction's name.
    pub fn of_hlo(text: &str) -> Option<Self> {
        const KINDS: [&str; 9] = [
            "all-reduce-scatter",
            "all-reduce",
            "all-gather",
            "all-to-all",
            "ragged-all-to-all",
            "reduce-scatter",
            "collective-permute",
            "collective-broadcast",
            "async-collective",
        ];
        let is_kind = |kind: &&str| text.strip_prefix(kind).is_some_and(|rest| !rest.starts_with(char::is_alphabetic));
        Some(Self(match KINDS.into_iter().chain(["send", "recv"]).find(is_kind)? {
            "all-reduce-scatter" => "reduce-scatter",
            "async-collective" => "other",
            kind => kind,
        }))
    }

    /// From the name of an NCCL or RCCL kernel. Newer versions have kernels that serve every kind.
    pub fn of_kernel(name: &str) -> Self {
        const KINDS: [(&str, &str); 7] = [
            ("AllReduce", "all-reduce"),
            ("AllGather", "all-gather"),
            ("AllToAll", "all-to-all"),
            ("ReduceScatter", "reduce-scatter"),
            ("Broadcast", "collective-broadcast"),
            ("SendRecv", "send-recv"),
            ("_Reduce", "reduce"),
        ];
        Self(KINDS.into_iter().find(|(mark, _)| name.contains(mark)).map_or("other", |(_, kind)| kind))
    }
}

impl Phase {
    pub fn of(category: &str, name: &str) -> Self {
        let is = |phase| category.ends_with(phase) || name.split('.').next().is_some_and(|stem| stem.ends_with(phase));
        match category {
            _ if is("-done") => Self::Done,
            "send" | "recv" => Self::Start,
            _ if is("-start") => Self::Start,
            _ => Self::Whole,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kinds_and_phases() {
        let kinds = ["all-gather-start.1", "all-reduce-scatter fusion", "send-done", "sender.1", "reduce.3"]
            .map(Collective::of_hlo);
        assert_eq!(
            kinds.map(|kind| kind.map(|kind| kind.0)),
            [Some("all-gather"), Some("reduce-scatter"), Some("send"), None, None]
        );
        assert_eq!(Collective::of_kernel("ncclDevKernel_ReduceScatter_Sum_f32").0, "reduce-scatter");
        assert_eq!([Phase::of("async-done", "x"), Phase::of("", "all-to-all-start.2")], [Phase::Done, Phase::Start]);
    }
}
