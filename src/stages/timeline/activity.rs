//! Keeps a small record of everything that a device did.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;

use super::Part;
use super::gaps::{GapFinder, LongestGaps};
use super::runs::Launch;
use super::walk::{Lane, Recording};
use crate::error::Result;
use crate::flow::{Account, IdTable, Keyed, Sorter};
use crate::hlo::text::recorded;
use crate::hlo::{Collective, Phase, split_program_id};
use crate::stages::PerName;
use crate::stages::ops::{Identified, NO_OP, Op};
use crate::stages::steps::{Work, refine_gpu_work};
use crate::stages::windows::Windows;
use crate::xspace::{EventRef, Index, Key, LineKind, Plane, Role};

pub(super) const NO_ID: i64 = i64::MIN;
const NO_LABEL: u32 = u32::MAX;
const MAX_LANES: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Activity {
    pub start: i64,
    pub end: i64,
    /// A kernel's correlation id, a CPU op's run id, or the duration of a TPU program's run on the device's clock.
    pub detail: i64,
    pub label: u32,
    pub plane: u32,
}

impl Keyed for Activity {
    type Key = (u32, i64);

    #[inline]
    fn key(&self) -> (u32, i64) {
        (self.plane, self.start)
    }
}

/// What all the activities of one op on one line kind share.
pub struct Label {
    pub op: Arc<Op>,
    pub line: LineKind,
    /// `None` for what only contains or spans work.
    pub part: Option<Part>,
    pub collective: Option<(Collective, Phase)>,
    pub bytes: Option<u64>,
    /// A collective op's cost goes to the kernel of it that ran most often.
    pub bears_cost: bool,
    pub plane: usize,
    pub count: u64,
    pub(super) first_start: i64,
    pub(super) last_start: i64,
}

impl Label {
    fn new(op: Arc<Op>, event: EventRef, line: LineKind, plane: usize) -> Self {
        let (category, kernel) = (op.category.as_deref().unwrap_or_default(), op.kernel.as_deref().unwrap_or_default());
        let phase = if line == LineKind::TpuOps { Phase::of(category, &op.name) } else { Phase::Whole };
        let by_hlo = Collective::of_hlo(category).or(Collective::of_hlo(&op.name)).filter(|_| op.is_hlo);
        let work = match line {
            LineKind::Stream => Some(refine_gpu_work(Work::on_gpu(kernel), event)),
            _ => Work::on_tpu(category, &op.name),
        };
        let part = match work {
            _ if event.role == Role::BuffersDropped => Some(Part::Unknown),
            _ if line == LineKind::TpuModules => None,
            None => None,
            Some(work) if work.is_copy() || work == Work::InputWait => Some(Part::Copy),
            Some(work) if work == Work::Collective || by_hlo.is_some() => Some(Part::Collective),
            Some(_) => Some(Part::Compute),
        };
        let collective =
            (part == Some(Part::Collective)).then(|| (by_hlo.unwrap_or_else(|| Collective::of_kernel(kernel)), phase));
        // A transfer that is in flight holds nothing up. The wait for it shows in its done op.
        let part = part.filter(|_| line != LineKind::TpuAsyncOps);
        let bytes =
            collective.and_then(|_| op.operand_bytes.or_else(|| recorded::operand_bytes(op.hlo_text.as_deref()?)));
        let (first_start, last_start) = (i64::MAX, i64::MIN);
        Self { op, line, part, collective, bytes, bears_cost: true, plane, count: 0, first_start, last_start }
    }
}

pub struct Searched(LongestGaps, Sorter<Activity>);

pub struct Activities {
    index: Arc<Index>,
    has_device: bool,
    /// Each op, with its label on its usual line and its label on the async line.
    ops: Vec<(Arc<Op>, [u32; 2])>,
    labels_of_names: PerName<u32>,
    labels: Vec<Label>,
    /// Devices are dealt into these in order, so that each can be walked on its own thread.
    lanes: Vec<Sorter<Activity>>,
    window: (i64, i64),
    /// By plane: the runs that have no times on their TPU's clock, each with the extent of its ops on it.
    unclocked_runs: Vec<Windows<Option<(i64, i64)>>>,
    gaps: GapFinder,
    launches: Sorter<Launch>,
    /// The line, end and number of the latest event that launches a whole program.
    program_launch: Option<(usize, i64, u64)>,
    account: Account,
}

impl Activities {
    pub fn new(index: Arc<Index>, account: Account) -> Self {
        // A lane holds some pages whatever the budget says.
        let lanes = (account.limit() >> 27).clamp(1, MAX_LANES);
        Self {
            has_device: index.has_device_events(),
            unclocked_runs: index.planes.iter().map(|_| Windows::default()).collect(),
            index,
            ops: Vec::new(),
            labels_of_names: PerName::default(),
            labels: Vec::new(),
            lanes: (0..lanes).map(|_| Sorter::new(&account)).collect(),
            window: (i64::MAX, i64::MIN),
            gaps: GapFinder::default(),
            launches: Sorter::new(&account),
            program_launch: None,
            account,
        }
    }

    pub fn add(&mut self, identified: Arc<Identified>) -> Result<()> {
        self.ops.extend(identified.new_ops.iter().map(|op| (op.clone(), [NO_LABEL; 2])));
        let batch = &identified.nested.batch;
        match batch.line().kind {
            LineKind::Thread if self.has_device => self.add_host(&identified),
            LineKind::Derived => Ok(()),
            line if line == LineKind::Thread || batch.plane().kind.is_device() => self.add_work(&identified),
            _ => Ok(()),
        }
    }

    fn add_work(&mut self, identified: &Identified) -> Result<()> {
        let (batch, line) = (&identified.nested.batch, identified.nested.batch.line());
        let (labels_of_names, lane) =
            (self.labels_of_names.of(batch), lane_of(&self.index, line.plane, self.lanes.len()));
        for (event, &op) in batch.iter().zip(&identified.ops).filter(|(event, _)| event.has_start()) {
            let (start, end) = (event.start, event.end());
            if line.kind == LineKind::Thread && (op == NO_OP || !self.ops[op as usize].0.is_hlo) {
                continue;
            }
            let mut add_label = |op| {
                self.labels.push(Label::new(op, event, line.kind, line.plane));
                self.labels.len() as u32 - 1
            };
            let label = if let Some((op, labels)) = self.ops.get_mut(op as usize) {
                let label = &mut labels[usize::from(line.kind == LineKind::TpuAsyncOps)];
                if *label == NO_LABEL {
                    *label = add_label(op.clone());
                }
                *label
            } else if line.kind == LineKind::TpuModules || event.role == Role::BuffersDropped {
                *labels_of_names[event.name as usize].get_or_insert_with(|| {
                    let (name, program_id) = split_program_id(&event.metadata().name);
                    add_label(Arc::new(Op {
                        name: name.into(),
                        program_id,
                        program_name: Some(name.into()),
                        ..Op::default()
                    }))
                })
            } else {
                continue;
            };
            let detail = match line.kind {
                LineKind::Stream => event.int(Key::CorrelationId),
                LineKind::Thread => event.run_id(),
                LineKind::TpuModules if event.keys.has(Key::DeviceOffset) => {
                    Some(event.device_span()).map(|(start, end)| end - start)
                }
                LineKind::TpuModules => {
                    self.unclocked_runs[line.plane].push(start, end, None);
                    None
                }
                LineKind::TpuOps if event.keys.has(Key::DeviceOffset) => {
                    if let (Some(extent), (first, last)) =
                        (self.unclocked_runs[line.plane].find(start, end), event.device_span())
                    {
                        *extent =
                            Some(extent.map_or((first, last), |extent| (extent.0.min(first), extent.1.max(last))));
                    }
                    None
                }
                _ => None,
            };
            let seen = &mut self.labels[label as usize];
            // A program run that the capture cut into reaches past the ops that were recorded.
            if seen.part.is_some() {
                self.window = (self.window.0.min(start), self.window.1.max(end));
            }
            (seen.count, seen.first_start, seen.last_start) =
                (seen.count + 1, seen.first_start.min(start), seen.last_start.max(start));
            self.lanes[lane].push(Activity {
                start,
                end,
                detail: detail.unwrap_or(NO_ID),
                label,
                plane: line.plane as u32,
            })?;
        }
        Ok(())
    }

    /// Devices are read before the host. Between the two come the jobs of [`Self::gap_jobs`].
    pub fn is_before_host(identified: &Identified) -> bool {
        identified.nested.batch.line().kind != LineKind::Thread
    }

    /// Lends each lane to a job that finds its gaps. [`Self::take_back`] wants their results in order.
    pub fn gap_jobs(&mut self) -> Vec<impl FnOnce() -> Result<Searched> + use<>> {
        let (is_work, window): (Arc<[_]>, _) =
            (self.labels.iter().map(|label| label.part.is_some()).collect(), self.window);
        let job = |mut lane: Sorter<Activity>| {
            let is_work = is_work.clone();
            move || Ok(Searched(LongestGaps::new(lane.sorted()?, &is_work, window)?, lane))
        };
        if self.has_device { self.lanes.drain(..).map(job).collect() } else { Vec::new() }
    }

    pub fn take_back(&mut self, searched: Vec<Searched>) {
        let (gaps, lanes): (_, Vec<_>) = searched.into_iter().map(|Searched(gaps, lane)| (gaps, lane)).unzip();
        self.gaps = GapFinder::new(gaps);
        self.lanes.extend(lanes);
    }

    fn add_host(&mut self, identified: &Identified) -> Result<()> {
        let batch = &identified.nested.batch;
        self.gaps.add_host(batch);
        for (event, number) in batch.iter().zip(batch.first_event..) {
            if event.role == Role::ProgramLaunch {
                self.program_launch = Some((batch.line_number, event.end(), number));
            } else if let Some((line, end, run)) = self.program_launch
                && let Some(id) =
                    event.int(Key::CorrelationId).filter(|_| line == batch.line_number && event.start <= end)
            {
                self.launches.push(Launch { id, run: run as i64 })?;
            }
        }
        Ok(())
    }

    /// All that can be done before the steps are known.
    pub fn finish(mut self) -> Result<(Recording, Vec<Lane>)> {
        let launches = IdTable::new(self.launches, &self.account)?;
        charge_costs(&mut self.labels);
        let mut lanes = Vec::from_iter(
            self.lanes.into_iter().map(|activities| Lane { activities, unclocked_runs: HashMap::default() }),
        );
        for (plane, runs) in self.unclocked_runs.into_iter().enumerate().filter(|(_, runs)| !runs.items.is_empty()) {
            let lane = lane_of(&self.index, plane, lanes.len());
            lanes[lane].unclocked_runs.insert(plane as u32, runs);
        }
        lanes.retain(|lane| !lane.activities.is_empty());
        let Self { index, labels, window, gaps, account, .. } = self;
        Ok((Recording { index, labels, window, gaps, launches, account }, lanes))
    }
}

/// By the share of the devices' events that come before the plane's.
fn lane_of(index: &Index, plane: usize, lanes: usize) -> usize {
    let events = |planes: &[Plane]| {
        planes.iter().filter(|plane| plane.kind.is_device()).map(|plane| plane.event_count).sum::<u64>()
    };
    let middle = events(&index.planes[..plane]) + events(&index.planes[plane..=plane]) / 2;
    (middle * lanes as u64 / (events(&index.planes) + 1)) as usize
}

fn charge_costs(labels: &mut [Label]) {
    let mut kernels =
        Vec::from_iter(labels.iter_mut().filter(|label| label.collective.is_some() && label.op.kernel.is_some()));
    kernels.sort_by(|a, b| (a.plane, a.op.key(), a.count).cmp(&(b.plane, b.op.key(), b.count)));
    for of_op in kernels.chunk_by_mut(|a, b| (a.plane, a.op.key()) == (b.plane, b.op.key())) {
        of_op.iter_mut().rev().skip(1).for_each(|label| label.bears_cost = false);
    }
}
