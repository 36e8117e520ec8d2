//! Adds up the runs of each op on each plane.

use std::collections::BTreeMap;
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
    /// As in [`Op::bytes_by_memory`].
    pub bytes_by_memory: [Option<u128>; 3],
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
        bytes_by_memory: [None; 3],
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
        self.bytes_by_memory.iter_mut().zip(other.bytes_by_memory).for_each(|(sum, bytes)| add_cost(sum, bytes));
        self.is_eager |= other.is_eager;
    }

    /// All accessed bytes count as HBM's where the capture does not break them down.
    pub fn hbm_bytes(&self) -> Option<u128> {
        self.bytes_by_memory[0].or(self.bytes_accessed)
    }
}

fn add_cost(sum: &mut Option<u128>, cost: Option<u128>) {
    if let Some(cost) = cost {
        *sum = Some(sum.unwrap_or(0).saturating_add(cost));
    }
}

#[derive(Clone, Archive, Serialize, Deserialize)]
pub struct OpRow {
    /// The plane's name, for an op on a device.
    pub device: Option<String>,
    pub op: Op,
    pub metrics: Metrics,
    /// On a GPU: the name, launches and time of each of its kernels.
    pub kernels: Vec<(String, i128, i128)>,
}

#[derive(Default, Archive, Serialize, Deserialize)]
pub struct Ops {
    /// By device, then by key.
    pub rows: Vec<OpRow>,
    /// From the first op to the last, summed over host threads, and over devices.
    pub span_ps: [i128; 2],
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
    /// Whether a cost on an event adds to that of its name, as a custom call's does. Elsewhere it only repeats it.
    adds_costs: bool,
}

pub struct OpMeter {
    index: Arc<Index>,
    /// Each op belongs to one plane.
    ops: Vec<(usize, Arc<Op>)>,
    tallies: Vec<Tally>,
    line: usize,
    /// By plane, and on the host by line too.
    extents: BTreeMap<(usize, usize), (i64, i64)>,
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
            extents: BTreeMap::new(),
            stack: OpStack::default(),
            causes,
            diagnostics: Vec::new(),
        }
    }

    pub fn add(&mut self, identified: Arc<Identified>) -> Result<()> {
        let batch = &identified.nested.batch;
        let (line, tallies) = (batch.line(), &mut self.tallies);
        self.ops.extend(identified.new_ops.iter().map(|op| (line.plane, op.clone())));
        tallies.extend(identified.new_ops.iter().map(|op| {
            let adds_costs = op.category.as_deref() == Some("custom-call") || op.flops.or(op.bytes_accessed).is_none();
            Tally { metrics: Metrics::NONE, last_cause: Cause::NONE, adds_costs }
        }));
        let damage =
            |cause| Kind::DamagedProgram.says(format!("a program is damaged, so its ops lack details: {cause}"));
        self.diagnostics.extend(identified.damaged_programs.iter().map(damage));
        if std::mem::replace(&mut self.line, batch.line_number) != self.line {
            self.stack.close(charge_to(tallies));
        }
        if line.kind == LineKind::TpuAsyncOps {
            return Ok(());
        }
        let thread = if line.kind == LineKind::Thread { batch.line_number } else { 0 };
        let extent = self.extents.entry((line.plane, thread)).or_insert((i64::MAX, i64::MIN));
        for ((event, &op), &node) in batch.iter().zip(&identified.ops).zip(&identified.nested.nodes) {
            if op == NO_OP && line.kind != LineKind::TpuSteps {
                continue;
            }
            let is_on_tpu = matches!(line.kind, LineKind::TpuOps | LineKind::TpuSteps);
            let (start, end) = if is_on_tpu { event.device_span() } else { (event.start, event.end()) };
            if event.has_start() {
                *extent = (extent.0.min(start), extent.1.max(end));
            }
            let Some(tally) = tallies.get_mut(op as usize) else { continue };
            count_run(tally, event, end - start);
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
        let row = |((plane, op), Tally { metrics, .. }): ((usize, Arc<Op>), Tally)| {
            let (plane, mut op) = (&self.index.planes[plane], Arc::unwrap_or_clone(op));
            let kernels =
                op.kernel.take().map(|kernel| (kernel, metrics.occurrences, metrics.self_ps)).into_iter().collect();
            OpRow {
                device: plane.kind.is_device().then(|| plane.name.clone()),
                metrics: with_costs(metrics, &op),
                op,
                kernels,
            }
        };
        let ran = self.ops.into_iter().zip(self.tallies).filter(|(_, tally)| tally.metrics.occurrences > 0);
        let mut rows: Vec<OpRow> = ran.map(row).collect();
        rows.sort_by(|a, b| (&a.device, a.op.key()).cmp(&(&b.device, b.op.key())));
        rows.dedup_by(|later, first| {
            let is_same = (&later.device, later.op.key()) == (&first.device, first.op.key());
            if is_same {
                first.metrics.merge(&later.metrics);
                first.kernels.append(&mut later.kernels);
            }
            is_same
        });
        let mut span_ps = [0; 2];
        for ((plane, _), (first, last)) in self.extents.into_iter().filter(|(_, (first, last))| first < last) {
            span_ps[usize::from(self.index.planes[plane].kind.is_device())] += i128::from(last - first);
        }
        Ok(Ops { rows, span_ps, diagnostics: self.diagnostics })
    }
}

#[inline]
fn charge_to(tallies: &mut [Tally]) -> impl FnMut(u32, i64) {
    |op, time| tallies[op as usize].metrics.self_ps += i128::from(time)
}

#[inline]
fn count_run(Tally { metrics, adds_costs, .. }: &mut Tally, event: EventRef, duration: i64) {
    let count = event.int(Key::Occurrences).unwrap_or(1).max(1);
    metrics.occurrences += i128::from(count);
    metrics.total_ps += i128::from(duration);
    if count == 1 {
        (metrics.min_ps, metrics.max_ps) = (metrics.min_ps.min(duration), metrics.max_ps.max(duration));
    }
    let own = |key| u128::try_from((*adds_costs && event.keys.has(key)).then(|| event.own(key))??.int()?).ok();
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
    metrics.bytes_by_memory = std::array::from_fn(|memory| for_all_runs(op.bytes_by_memory.map(|bytes| bytes[memory])));
    metrics
}
