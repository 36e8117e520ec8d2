//! Which devices take part in a collective, and which hold a value.

use super::{braced, joined};
use crate::hlo::Collective;
use crate::hlo::program::{Instruction, Program};
use crate::hlo::proto::{self, Sharding};
use crate::hlo::shape::product;

impl Program {
    /// Of a collective: its groups as text, and the size of a group if all have the same.
    pub fn replica_groups(&self, op: &Instruction) -> Option<(String, Option<u64>)> {
        let op = self.unwrapped(op);
        has_groups(&op.opcode).then(|| replica_groups(&self.details(op)?))?
    }
}

pub(super) fn has_groups(opcode: &str) -> bool {
    let is_point_to_point = |kind| matches!(kind, "send" | "recv" | "collective-permute");
    Collective::of_hlo(opcode).is_some_and(|kind| !is_point_to_point(kind.0)) && !opcode.ends_with("-done")
}

pub(super) fn replica_groups(details: &proto::Instruction) -> Option<(String, Option<u64>)> {
    let listed = details.listed_groups.as_ref();
    if let Some(counted) = details.counted_groups.as_ref().or(listed.and_then(|listed| listed.counted.as_ref())) {
        let text = format!("[{},{}]{}", counted.count, counted.size, counting(&counted.reshape, &counted.transpose));
        return Some((text, u64::try_from(counted.size).ok()));
    }
    if let Some(groups) = &details.mesh_groups {
        let axes = &groups.mesh.as_ref()?.axes;
        let used = groups.axes.iter().map(|used| {
            let axis = axes.get(usize::try_from(used.position).ok()?)?;
            let part = used.part.map(|part| format!(":({}){}", part.size_before, part.size)).unwrap_or_default();
            Some((format!("'{}'{part}", axis.name), u64::try_from(used.part.map_or(axis.size, |part| part.size)).ok()))
        });
        let (names, sizes): (Vec<_>, Vec<_>) = used.collect::<Option<_>>()?;
        let mesh = joined(axes.iter().map(|axis| format!("'{}'={}", axis.name, axis.size)), ",");
        return Some((format!("mesh[{mesh}] {}", braced(names)), product(sizes)));
    }
    let groups =
        listed.map(|listed| &listed.groups).filter(|groups| !groups.is_empty()).unwrap_or(&details.replica_groups);
    Some((
        braced(groups.iter().map(|group| braced(&group.values))),
        common_size(groups.iter().map(|group| group.values.len())),
    ))
}

pub(super) fn common_size(mut sizes: impl Iterator<Item = usize>) -> Option<u64> {
    let first = sizes.next()?;
    sizes.all(|size| size == first).then_some(first as u64)
}

fn counting(reshape: &[i64], transpose: &[i64]) -> String {
    let transposed = if transpose.len() > 1 { format!("T({})", joined(transpose, ",")) } else { String::new() };
    format!("<=[{}]{transposed}", joined(reshape, ","))
}

/// `None` for a sharding by named axes.
pub(super) fn sharding(of: &Sharding) -> Option<String> {
    let word = |kind: &i32| match kind {
        0 => "replicated",
        4 => "manual",
        6 => "unreduced",
        _ => "unknown",
    };
    let text = match of.kind {
        _ if of.named.is_some() => return None,
        1 => format!("maximal device={}", joined(&of.devices, ",")),
        2 => joined(of.parts.iter().map(sharding).collect::<Option<Vec<_>>>()?, ", "),
        3 => {
            let devices =
                if of.reshape.is_empty() { joined(&of.devices, ",") } else { counting(&of.reshape, &of.transpose) };
            let last = match &of.last_kinds[..] {
                _ if of.replicates_last => " last_tile_dim_replicate".into(),
                [] => String::new(),
                kinds => format!(" last_tile_dims={{{}}}", joined(kinds.iter().map(word), ", ")),
            };
            format!("devices=[{}]{devices}{last}", joined(&of.tiles, ","))
        }
        kind => word(&kind).into(),
    };
    Some(format!("{{{text}}}"))
}
