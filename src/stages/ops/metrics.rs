//! Adds up the runs of each op on each plane.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rkyv::{Archive, Deserialize, Serialize};

use super::stack::OpStack;
use super::{Identified, NO_OP, Op};
use crate::error::Result;
use crate::flow::{Account, SpillVec};
use crate::stages::diagnostic::{Diagnostic, Kind};
use crate::stages::grouping::{Cause, Groups};
use crate::xspace::{EventRef, Index, Key, LineKind, Role};

/// Sums are exact integers, so that merging gives the same result in any order.
#[derive(Debug, Clone, Copy, Archive, Serialize, Deserialize)]
pub struct Metrics {
    pub occurrences: i128,
    pub total_ps: i128,
    pub self_ps: i128,
    pub min_ps: i64,
    pub max_ps: i64,
    pub flops: Option<u128>,
    pub model_flops: Option<u128>,
    pub bytes_accessed: Option<u128>,
    pub is_eager: bool,
}

impl Metrics {
    pub const NONE: Self = Self {
        occurrences: 0,
        total_ps: 0,
        self_ps: 0,
        min_ps: i64::MAX,
        max_ps: i64::MIN,
        flops: None,
        model_flops: None,
        bytes_accessed: None,
        is_eager: false,
    };

    pub fn merge(&mut self, other: &Self) {
        self.occurrences += other.occurrences;
        self.total_ps += other.total_ps;
        self.self_ps += other.self_ps;
        (self.min_ps, self.max_ps) = (self.min_ps.min(other.min_ps), self.max_ps.max(other.max_ps));
        add_cost(&mut self.flops, other.flops);
        add_cost(&mut self.model_flops, other.model_flops);
        add_cost(&mut self.bytes_accessed, other.bytes_accessed);
        self.is_eager |= other.is_eager;
    }
}

fn add_cost(sum: &mut Option<u128>, cost: Option<u128>) {
    if let Some(cost) = cost {
        *sum = Some(sum.unwrap_or(0).saturating_add(cost));
    }
}

#[derive(Archive, Serialize, Deserialize)]
pub struct OpRow {
    /// The plane's name, for an op on a device.
    pub device: Option<String>,
    pub op: Op,
    pub metrics: Metrics,
}

#[derive(Archive, Serialize, Deserialize)]
pub struct Ops {
    /// By device, then by key.
    pub rows: Vec<OpRow>,
    pub diagnostics: Vec<Diagnostic>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct OpCause {
    op: u64,
    cause: Cause,
}

struct Tally {
    metrics: Metrics,
    last_cause: Cause,
}

pub struct OpMeter {
    index: Arc<Index>,
    /// Each op belongs to one plane.
    ops: Vec<(usize, Arc<Op>)>,
    tallies: Vec<Tally>,
    line: usize,
    stack: OpStack,
    /// Whether a run was eager is known only after grouping, so its cause is kept, if any run can be.
    causes: Option<SpillVec<OpCause>>,
    diagnostics: Vec<Diagnostic>,
}

impl OpMeter {
    pub fn new(index: Arc<Index>, account: &Account) -> Self {
        let mut dictionaries = index.planes.iter().map(|plane| &plane.dictionary);
        let can_be_eager = dictionaries.any(|names| names.has_role(Role::EagerExecute) || names.keys.has(Key::IsEager));
        let causes = can_be_eager.then(|| SpillVec::sequential(account));
        Self {
            index,
            ops: Vec::new(),
            tallies: Vec::new(),
            line: 0,
            stack: OpStack::default(),
            causes,
            diagnostics: Vec::new(),
        }
    }

    pub fn add(&mut self, identified: Arc<Identified>) -> Result<()> {
        let batch = &identified.nested.batch;
        let (line, tallies) = (batch.line(), &mut self.tallies);
        self.ops.extend(identified.new_ops.iter().map(|op| (line.plane, op.clone())));
        tallies.resize_with(self.ops.len(), || Tally { metrics: Metrics::NONE, last_cause: Cause::NONE });
        let damage =
            |cause| Kind::DamagedProgram.says(format!("a program is damaged, so its ops lack details: {cause}"));
        self.diagnostics.extend(identified.damaged_programs.iter().map(damage));
        if std::mem::replace(&mut self.line, batch.line_number) != self.line {
            self.stack.close(charge_to(tallies));
        }
        for ((event, &op), &node) in batch.iter().zip(&identified.ops).zip(&identified.nested.nodes) {
            if op == NO_OP {
                continue;
            }
            let (start, end) =
                if line.kind == LineKind::TpuOps { event.device_span() } else { (event.start, event.end()) };
            let tally = &mut tallies[op as usize];
            count_run(&mut tally.metrics, event, end - start);
            if let Some(causes) = &mut self.causes {
                let cause = Cause::of(event, node, line.kind);
                if cause != Cause::NONE && std::mem::replace(&mut tally.last_cause, cause) != cause {
                    causes.push(OpCause { op: op.into(), cause })?;
                }
            }
            // Events of a GPU stream contain nothing.
            if event.has_start() && line.kind != LineKind::Stream {
                self.stack.enter(op, start, end, charge_to(tallies));
            } else {
                tally.metrics.self_ps += i128::from(end - start);
            }
        }
        Ok(())
    }

    pub fn finish(mut self, groups: &Groups) -> Result<Ops> {
        self.stack.close(charge_to(&mut self.tallies));
        if let Some(causes) = &mut self.causes {
            let mut lookup = groups.lookup();
            for at in 0..causes.len() {
                let OpCause { op, cause } = causes.get(at)?;
                let is_eager = &mut self.tallies[op as usize].metrics.is_eager;
                *is_eager = *is_eager || lookup.is_eager(cause)?;
            }
        }
        let row = |((plane, op), tally): ((usize, Arc<Op>), Tally)| {
            let (plane, op) = (&self.index.planes[plane], Arc::unwrap_or_clone(op));
            OpRow {
                device: plane.kind.is_device().then(|| plane.name.clone()),
                metrics: with_costs(tally.metrics, &op),
                op,
            }
        };
        let mut rows: Vec<OpRow> = self.ops.into_iter().zip(self.tallies).map(row).collect();
        rows.sort_by(|a, b| (&a.device, a.op.key()).cmp(&(&b.device, b.op.key())));
        rows.dedup_by(|later, first| {
            let is_same = (&later.device, later.op.key()) == (&first.device, first.op.key());
            is_same.then(|| first.metrics.merge(&later.metrics)).is_some()
        });
        Ok(Ops { rows, diagnostics: self.diagnostics })
    }
}

#[inline]
fn charge_to(tallies: &mut [Tally]) -> impl FnMut(u32, i64) {
    |op, time| tallies[op as usize].metrics.self_ps += i128::from(time)
}

#[inline]
fn count_run(metrics: &mut Metrics, event: EventRef, duration: i64) {
    let count = event.int(Key::Occurrences).unwrap_or(1).max(1);
    metrics.occurrences += i128::from(count);
    metrics.total_ps += i128::from(duration);
    if count == 1 {
        (metrics.min_ps, metrics.max_ps) = (metrics.min_ps.min(duration), metrics.max_ps.max(duration));
    }
    // A custom call can state costs for one run, on top of those of its name.
    let own = |key| u128::try_from(event.keys.has(key).then(|| event.own(key))??.int()?).ok();
    add_cost(&mut metrics.flops, own(Key::Flops));
    add_cost(&mut metrics.bytes_accessed, own(Key::BytesAccessed));
}

fn with_costs(mut metrics: Metrics, op: &Op) -> Metrics {
    // A container's costs are those of the ops inside it, and would count twice.
    if op.is_container() {
        return Metrics { flops: None, bytes_accessed: None, ..metrics };
    }
    let occurrences = metrics.occurrences as u128;
    let for_all_runs = |cost: Option<u64>| cost.map(|cost| occurrences.saturating_mul(cost.into()));
    metrics.model_flops = metrics.flops;
    add_cost(&mut metrics.flops, for_all_runs(op.flops));
    add_cost(&mut metrics.model_flops, for_all_runs(op.model_flops));
    add_cost(&mut metrics.bytes_accessed, for_all_runs(op.bytes_accessed));
    metrics
}
