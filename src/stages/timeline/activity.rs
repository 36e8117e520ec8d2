//! Keeps a small record of everything that a device did, and then walks each device's records in time order.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::collectives::CollectiveFinder;
use super::gaps::GapFinder;
use super::runs::{Launch, RunFinder};
use super::sweep::DeviceSweep;
use super::{DeviceTime, Part, Timeline};
use crate::error::Result;
use crate::flow::{Account, IdTable, Keyed, Records, Sorter, SpillVec};
use crate::hlo::text::recorded;
use crate::hlo::{Collective, Phase, split_program_id};
use crate::stages::PerName;
use crate::stages::ops::{Identified, NO_OP, Op};
use crate::stages::steps::{Resolved, Work, refine_gpu_work};
use crate::stages::windows::Windows;
use crate::xspace::{EventRef, Index, Key, LineKind, Role};

pub(super) const NO_ID: i64 = i64::MIN;
const NO_LABEL: u32 = u32::MAX;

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
        Self { op, line, part, collective, bytes, plane, count: 0, first_start: i64::MAX, last_start: i64::MIN }
    }
}

pub struct Activities {
    index: Arc<Index>,
    has_device: bool,
    /// Each op, with its label on its usual line and its label on the async line.
    ops: Vec<(Arc<Op>, [u32; 2])>,
    labels_of_names: PerName<u32>,
    labels: Vec<Label>,
    activities: Sorter<Activity>,
    window: (i64, i64),
    /// By plane: the runs that have no times on their TPU's clock, each with the extent of its ops on it.
    unclocked_runs: Vec<Windows<Option<(i64, i64)>>>,
    /// Made when the first host line comes, since devices are read before it.
    gaps: Option<GapFinder>,
    launches: Sorter<Launch>,
    /// The line, end and number of the latest event that launches a whole program.
    program_launch: Option<(usize, i64, u64)>,
    account: Account,
}

impl Activities {
    pub fn new(index: Arc<Index>, account: Account) -> Self {
        Self {
            has_device: index.has_device_events(),
            unclocked_runs: index.planes.iter().map(|_| Windows::default()).collect(),
            index,
            ops: Vec::new(),
            labels_of_names: PerName::default(),
            labels: Vec::new(),
            activities: Sorter::new(&account),
            window: (i64::MAX, i64::MIN),
            gaps: None,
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
        let labels_of_names = self.labels_of_names.of(batch);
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
            self.activities.push(Activity {
                start,
                end,
                detail: detail.unwrap_or(NO_ID),
                label,
                plane: line.plane as u32,
            })?;
        }
        Ok(())
    }

    fn take_gaps(&mut self) -> Result<GapFinder> {
        self.gaps.take().map_or_else(|| GapFinder::new(self.activities.sorted()?, &self.labels, self.window), Ok)
    }

    fn add_host(&mut self, identified: &Identified) -> Result<()> {
        let (batch, mut gaps) = (&identified.nested.batch, self.take_gaps()?);
        gaps.add_host(batch);
        self.gaps = Some(gaps);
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

    pub fn finish(mut self, steps: &Resolved) -> Result<Timeline> {
        let mut gaps = if self.has_device { self.take_gaps()? } else { GapFinder::default() };
        let mut launches = IdTable::new(self.launches, &self.account)?;
        let (mut runs, mut collectives) = (SpillVec::sequential(&self.account), SpillVec::sequential(&self.account));
        let (mut sorted, mut devices, labels) = (self.activities.sorted()?, Vec::new(), &self.labels);
        while let Some((plane, _)) = sorted.peek_key() {
            let mut sweep = DeviceSweep::new(self.window, steps.windows(&self.index, plane as usize));
            let mut run_finder = RunFinder::new(labels, plane as usize, &mut launches, &mut runs);
            let mut collective_finder = CollectiveFinder::new(labels, plane as usize, &mut collectives);
            while let Some(mut activity) = sorted.pop_if(|key| key.0 == plane)? {
                let label = &labels[activity.label as usize];
                if label.line == LineKind::TpuModules && activity.detail == NO_ID {
                    let extent = self.unclocked_runs[plane as usize]
                        .find(activity.start, activity.end)
                        .and_then(|extent| *extent);
                    activity.detail = extent.map_or(activity.end - activity.start, |(first, last)| last - first);
                }
                collective_finder.close_until(activity.start, &sweep)?;
                run_finder.close_until(activity.start, &sweep)?;
                sweep.add(label.part, activity.start, activity.end);
                collective_finder.add(&activity, &sweep);
                run_finder.add(&activity, &sweep)?;
            }
            collective_finder.finish(&sweep)?;
            run_finder.finish(&sweep)?;
            let gaps = gaps.take(plane, &sweep, labels, &self.index);
            devices.push(DeviceTime {
                device: self.index.planes[plane as usize].name.clone(),
                rows: sweep.finish(),
                gaps,
            });
        }
        let (runs, collectives) = (Records::new(runs), Records::new(collectives));
        Ok(Timeline { index: self.index, devices: Arc::new(devices), labels: self.labels, runs, collectives })
    }
}
