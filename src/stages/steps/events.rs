//! Keeps what steps need of each event, compactly, until the groups are known.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::cpu::ProgramRuns;
use super::gpu::GpuEvents;
use super::tpu::TpuEvents;
use super::{Resolved, Work, cpu};
use crate::error::Result;
use crate::flow::{Account, Keyed, Sorter};
use crate::stages::PerName;
use crate::stages::grouping::{Groups, NO_NODE, Nested, Node};
use crate::xspace::{Index, Key, LineKind, PlaneKind, Role};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct HostWork {
    pub start: i64,
    pub end: i64,
    pub node: Node,
    work: u32,
}

impl HostWork {
    #[inline]
    pub fn work(&self) -> Work {
        Work::ALL[self.work as usize]
    }
}

impl Keyed for HostWork {
    type Key = i64;

    #[inline]
    fn key(&self) -> i64 {
        self.start
    }
}

pub struct StepEvents {
    index: Arc<Index>,
    has_gpu: bool,
    has_tpu: bool,
    kinds: PerName<Option<Work>>,
    host: Sorter<HostWork>,
    /// The latest work of each kind. Most events lie inside it, and add nothing.
    open: [Option<HostWork>; Work::COUNT],
    cpu: ProgramRuns,
    gpu: GpuEvents,
    tpu: TpuEvents,
    account: Account,
}

impl StepEvents {
    pub fn new(index: Arc<Index>, account: &Account) -> Self {
        let has = |kind| index.planes.iter().any(|plane| plane.kind == kind && plane.event_count > 0);
        Self {
            has_gpu: has(PlaneKind::Gpu),
            has_tpu: has(PlaneKind::Tpu),
            index,
            kinds: PerName::default(),
            host: Sorter::new(account),
            open: Default::default(),
            cpu: ProgramRuns::default(),
            gpu: GpuEvents::new(account),
            tpu: TpuEvents::default(),
            account: account.clone(),
        }
    }

    pub fn add(&mut self, nested: Arc<Nested>) -> Result<()> {
        match (nested.batch.plane().kind, nested.batch.line().kind) {
            (_, LineKind::Thread) => self.gpu.end_devices().and_then(|()| self.add_host(&nested))?,
            (_, LineKind::Stream) => self.gpu.add(&nested)?,
            (PlaneKind::Tpu, _) => self.tpu.add(&nested),
            _ => {}
        }
        Ok(())
    }

    fn add_host(&mut self, nested: &Nested) -> Result<()> {
        let (kinds, has_device) = (self.kinds.of(&nested.batch), self.has_gpu || self.has_tpu);
        let mut keep = |work: Work, start, end, node| match &mut self.open[work as usize] {
            // A TPU's steps take only their input time from the host.
            _ if self.has_tpu && !matches!(work, Work::InputWait | Work::HostToDevice) => Ok(()),
            Some(open) if open.node == node && (open.start..=open.end).contains(&start) => {
                open.end = open.end.max(end);
                Ok(())
            }
            open => open
                .replace(HostWork { start, end, node, work: work as u32 })
                .map_or(Ok(()), |done| self.host.push(done)),
        };
        for (event, &node) in nested.batch.iter().zip(&nested.nodes) {
            let is_compiled_op = !has_device && event.keys.has(Key::HloOp);
            if (node == NO_NODE && !is_compiled_op) || !event.has_start() || event.duration <= 0 {
                continue;
            }
            if is_compiled_op {
                self.cpu.add(event);
            }
            let is_marker = event.keys.has(Key::StepName) || event.keys.has(Key::StepNum) || event.flag(Key::RootLevel);
            let is_launch = has_device && (event.keys.has(Key::CorrelationId) || event.role == Role::Executor);
            let work = match *kinds[event.name as usize].get_or_insert_with(|| Work::on_host(&event.metadata().name)) {
                None => continue,
                Some(_) if is_marker && event.role != Role::Executor => continue,
                Some(work) if work.is_copy() => work,
                Some(_) if is_launch => Work::Launch,
                // Only an XLA:CPU op is a collective. Any other host event of that name merely starts one.
                Some(Work::Collective) if !is_compiled_op => Work::HostCompute,
                Some(_) if event.keys.has(Key::InputStageName) => Work::InputWait,
                Some(work) => work,
            };
            keep(work, event.start, event.end(), node)?;
        }
        let mut regions = nested.regions.iter().filter(|(start, end, node)| start < end && *node != NO_NODE);
        regions.try_for_each(|&(start, end, node)| keep(Work::HostCompute, start, end, node))
    }

    pub fn resolve(mut self, groups: &Groups) -> Result<Resolved> {
        self.open.into_iter().flatten().try_for_each(|work| self.host.push(work))?;
        let mut drafts = Vec::new();
        if self.has_tpu {
            drafts = self.tpu.steps(groups, &mut self.host)?;
        } else if self.has_gpu {
            drafts = self.gpu.steps(groups, &mut self.host, self.open[Work::InputWait as usize].is_some())?;
        }
        let has_device = self.has_gpu || self.has_tpu;
        if drafts.is_empty() {
            drafts = cpu::steps(groups, &mut self.host, self.cpu, has_device)?;
        }
        drop(self.host);
        Ok(Resolved::new(drafts, groups, &self.index, &self.account))
    }
}
