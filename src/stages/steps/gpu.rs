//! Steps on GPUs, whose spans have to be worked out from their kernels.

use bytemuck::{Pod, Zeroable};
use foldhash::HashMap;

use super::draft::{Draft, drafts_by_group, match_devices};
use super::events::HostWork;
use super::under_way::UnderWay;
use super::{Breakdown, DeviceStep, Source, Work};
use crate::error::Result;
use crate::flow::{Account, Keyed, Sorter, SpillVec};
use crate::stages::grouping::{Cause, Groups, Nested, Origin};
use crate::stages::windows::Windows;
use crate::stages::{PerName, text_code};
use crate::xspace::{EventRef, Key, LineKind, Value};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GpuWork {
    start: i64,
    end: i64,
    cause: Cause,
    /// A position in [`GpuEvents::sites`].
    site: u32,
    work: u32,
}

impl GpuWork {
    #[inline]
    fn work(&self) -> Work {
        Work::ALL[self.work as usize]
    }
}

impl Keyed for GpuWork {
    type Key = i64;

    #[inline]
    fn key(&self) -> i64 {
        self.start
    }
}

/// A place in a program that launches a kernel or a copy, on one GPU.
struct Site {
    plane: usize,
    program: Option<i64>,
    program_name: Option<String>,
    is_copy: bool,
    count: u64,
    time: i128,
    first_start: i64,
    last_start: i64,
}

/// Events that follow each other on one GPU and share a group.
#[derive(Clone, Copy)]
struct Run {
    group: usize,
    start: i64,
    end: i64,
    count: u64,
}

#[derive(Clone, Default)]
struct RunFinder {
    current: Option<Run>,
    /// Another group's copies. They begin that group's run only if its kernels come next.
    copies: Option<Run>,
    finished: Vec<Run>,
}

impl RunFinder {
    #[inline]
    fn add(&mut self, group: usize, work: &GpuWork) {
        let mut next = Run { group, start: work.start, end: work.end, count: 1 };
        if let Some(run) = self.current.as_mut().filter(|run| run.group == group) {
            (run.end, run.count, self.copies) = (run.end.max(work.end), run.count + 1, None);
            return;
        }
        if let Some(copies) = self.copies.take().filter(|copies| copies.group == group) {
            next = Run { end: copies.end.max(work.end), count: copies.count + 1, ..copies };
        }
        match work.work().is_copy() {
            true => self.copies = Some(next),
            false => self.finished.extend(self.current.replace(next)),
        }
    }
}

pub(super) struct GpuEvents {
    work: Sorter<GpuWork>,
    kinds: PerName<Work>,
    sites: Vec<Site>,
    position_of_site: HashMap<(u64, u64, Option<i64>), u32>,
    account: Account,
}

impl GpuEvents {
    pub fn new(account: &Account) -> Self {
        let (kinds, sites, position_of_site) = Default::default();
        Self { work: Sorter::new(account), kinds, sites, position_of_site, account: account.clone() }
    }

    pub fn add(&mut self, nested: &Nested) -> Result<()> {
        let (plane, kinds) = (nested.batch.line().plane, self.kinds.of(&nested.batch));
        for (event, &node) in nested.batch.iter().zip(&nested.nodes).filter(|(event, _)| event.has_start()) {
            let work =
                refine(*kinds[event.name as usize].get_or_insert_with(|| Work::on_gpu(&event.metadata().name)), event);
            let op = [Key::HloOp, Key::TfOp, Key::OuterAnnotation].into_iter().find_map(|key| event.get(key));
            let (program, start, end) = (event.int(Key::ProgramId), event.start, event.end());
            let key = ((plane as u64) << 32 | u64::from(event.name), text_code(op), program);
            let position = *self.position_of_site.entry(key).or_insert_with(|| {
                let is_copy = work.is_copy();
                self.sites.push(Site {
                    plane,
                    program,
                    program_name: event.text(Key::HloModule).map(String::from),
                    is_copy,
                    count: 0,
                    time: 0,
                    first_start: start,
                    last_start: start,
                });
                self.sites.len() as u32 - 1
            });
            let site = &mut self.sites[position as usize];
            (site.count, site.time) = (site.count + 1, site.time + i128::from(end - start));
            (site.first_start, site.last_start) = (site.first_start.min(start), site.last_start.max(start));
            let cause = Cause::of(event, node, LineKind::Stream);
            self.work.push(GpuWork { start, end, cause, site: position, work: work as u32 })?;
        }
        Ok(())
    }

    /// Puts the work in order while the host is still being read, since finding steps holds up everything else.
    pub fn end_devices(&mut self) -> Result<()> {
        self.work.merge_runs(&self.account)
    }

    /// A step is its slowest GPU's run. But a wait for input comes before the first kernel, so on a host that records
    /// such waits, an annotation that contains the run is the step.
    pub fn steps(mut self, groups: &Groups, host: &mut Sorter<HostWork>, waits_for_input: bool) -> Result<Vec<Draft>> {
        let mut drafts = drafts_by_group(groups);
        let mut group_of_work = self.find_runs(groups, &mut drafts)?;
        let reaches_gpu = drafts.iter().flatten().any(|draft| !draft.step.devices.is_empty());
        if !reaches_gpu {
            let repeats = self.repeat_steps()?;
            if !repeats.is_empty() {
                return Ok(repeats);
            }
        }
        for (slot, group) in drafts.iter_mut().zip(&groups.list) {
            let marker = group.span.filter(|_| group.origin == Origin::Annotation);
            slot.take_if(|draft| marker.is_none() && draft.step.devices.is_empty());
            let Some(draft) = slot else { continue };
            draft.measure_on_device();
            let (end, step) = (draft.step.start + draft.step.duration, &mut draft.step);
            if let Some(marker) = marker.filter(|marker| {
                step.devices.is_empty() || (waits_for_input && marker.0 <= step.start && end <= marker.1)
            }) {
                step.is_measured_on_device = false;
                draft.set_span(marker);
            }
        }
        self.break_down(groups, host, &mut group_of_work, &mut drafts)?;
        Ok(without_gaps(drafts))
    }

    fn plane_count(&self) -> usize {
        self.sites.last().map_or(0, |site| site.plane + 1)
    }

    /// Gives each step its longest run on each GPU. Returns the group of each event, in start order.
    fn find_runs(&mut self, groups: &Groups, drafts: &mut [Option<Draft>]) -> Result<SpillVec<u32>> {
        let (mut finders, mut inherited) =
            (vec![RunFinder::default(); self.plane_count()], vec![None; self.plane_count()]);
        let (mut group_of_work, mut lookup) = (SpillVec::sequential(&self.account), groups.lookup());
        let mut sorted = self.work.sorted()?;
        while let Some(work) = if drafts.is_empty() { None } else { sorted.pop()? } {
            let plane = self.sites[work.site as usize].plane;
            // A kernel whose launch was not seen is most likely part of the work before it.
            let group = lookup.group(work.cause)?.or(inherited[plane].filter(|_| !groups.is_stored));
            inherited[plane] = group;
            group_of_work.push(group.map_or(u32::MAX, |group| group as u32))?;
            group.iter().for_each(|group| finders[plane].add(*group, &work));
        }
        for (device, mut finder) in (0..).zip(finders) {
            finder.finished.extend(finder.current);
            finder.finished.sort_by_key(|run| run.start - run.end);
            for Run { group, start, end, count } in finder.finished {
                let devices = drafts[group].as_mut().map(|draft| &mut draft.step.devices);
                if let Some(devices) = devices.filter(|devices| devices.last().is_none_or(|last| last.device != device))
                {
                    devices.push(device_step(device, (start, end), count));
                }
            }
        }
        Ok(group_of_work)
    }

    fn break_down(
        &mut self,
        groups: &Groups,
        host: &mut Sorter<HostWork>,
        group_of_work: &mut SpillVec<u32>,
        drafts: &mut [Option<Draft>],
    ) -> Result<()> {
        if drafts.iter().all(Option::is_none) {
            return Ok(());
        }
        let mut steps = UnderWay::new(drafts, &Work::ALL);
        let (mut on_host, mut on_gpu, mut lookup) = (host.sorted()?, self.work.sorted()?, groups.lookup());
        for position in 0.. {
            let next = on_gpu.pop()?;
            while on_host.peek_key().is_some_and(|start| next.is_none_or(|next| start <= next.start)) {
                let Some(work) = on_host.pop()? else { break };
                if let Some(group) = lookup.group(Cause::node(work.node))? {
                    steps.add(group, None, work.work(), (work.start, work.end));
                }
            }
            let Some(work) = next else { break };
            let plane = self.sites[work.site as usize].plane as u32;
            steps.add(group_of_work.get(position)? as usize, Some(plane), work.work(), (work.start, work.end));
        }
        steps.finish();
        Ok(())
    }

    /// The program that took the most time among those that ran again. Kernels outside any count as one program.
    fn dominant_program(&self) -> Option<Option<i64>> {
        let mut programs = std::collections::BTreeMap::<_, Vec<&Site>>::new();
        self.sites
            .iter()
            .filter(|site| !site.is_copy)
            .for_each(|site| programs.entry(site.program).or_default().push(site));
        let ran_again = |(program, sites): &(Option<i64>, Vec<&Site>)| {
            let ends =
                [sites.iter().min_by_key(|site| site.first_start), sites.iter().max_by_key(|site| site.last_start)];
            // A program that starts and ends with kernels seen once ran once, whatever loops it holds.
            let ran_once = program.is_some() && ends.into_iter().flatten().all(|site| site.count == 1);
            !ran_once && sites.iter().any(|site| site.count > 1)
        };
        let time = |sites: &[&Site]| sites.iter().map(|site| site.time).sum::<i128>();
        programs.into_iter().filter(ran_again).max_by_key(|(_, sites)| time(sites)).map(|(program, _)| program)
    }

    /// For each GPU, the first site that runs once per run of the program.
    fn delimiters(&self, program: Option<i64>) -> Vec<Option<u32>> {
        let delimiter = |plane| {
            let is_repeated =
                |site: &Site| (site.plane, site.program, site.is_copy) == (plane, program, false) && site.count > 1;
            let repeated = || self.sites.iter().zip(0..).filter(|(site, _)| is_repeated(site));
            // The capture's window can cut a run, so that some sites are seen once more than others.
            let most = repeated().map(|(site, _)| site.count).min()? + 1;
            repeated()
                .filter(|(site, _)| site.count <= most)
                .min_by_key(|(site, _)| site.first_start)
                .map(|found| found.1)
        };
        (0..self.plane_count()).map(delimiter).collect()
    }

    fn repeat_steps(&mut self) -> Result<Vec<Draft>> {
        let Some(program) = self.dominant_program() else { return Ok(Vec::new()) };
        let (delimiters, mut runs) = (self.delimiters(program), vec![Vec::<DeviceStep>::new(); self.plane_count()]);
        let mut sorted = self.work.sorted()?;
        while let Some(work) = sorted.pop()? {
            let site = &self.sites[work.site as usize];
            match runs[site.plane].last_mut() {
                _ if delimiters[site.plane] == Some(work.site) => {
                    runs[site.plane].push(device_step(site.plane as u32, (work.start, work.end), 1));
                }
                Some(run) if site.program == program && !site.is_copy => {
                    *run = device_step(run.device, (run.start, run.end.max(work.end)), run.event_count + 1);
                }
                _ => {}
            }
        }
        let mut windows: Vec<Windows<usize>> = runs.iter().map(|_| Windows::default()).collect();
        let mut drafts = Vec::new();
        let name = self.sites.iter().find(|site| site.program == program).and_then(|site| site.program_name.clone());
        for devices in match_devices(runs, |run| (run.start, run.end)) {
            devices.iter().for_each(|run| windows[run.device as usize].push(run.start, run.end, drafts.len()));
            let mut draft = Draft::unmarked(Source::ProgramRepeats);
            (draft.step.name, draft.step.devices) = (name.clone(), devices);
            draft.measure_on_device();
            drafts.push(Some(draft));
        }
        windows.iter_mut().for_each(|windows| windows.items.sort_unstable());
        let (mut steps, mut sorted) = (UnderWay::new(&mut drafts, &Work::ON_GPU), self.work.sorted()?);
        while let Some(work) = sorted.pop()? {
            let plane = self.sites[work.site as usize].plane;
            if let Some(step) = windows[plane].find(work.start, work.end) {
                steps.add(*step, Some(plane as u32), work.work(), (work.start, work.end));
            }
        }
        steps.finish();
        Ok(without_gaps(drafts))
    }
}

/// An event's stats can tell more than its name.
#[inline]
pub fn refine(by_name: Work, event: EventRef) -> Work {
    if !matches!(by_name, Work::Compute | Work::Compute16) {
        return by_name;
    }
    let is_16_bit =
        |shape: &[u8]| [&b"half"[..], b"bfloat16"].iter().any(|mark| memchr::memmem::find(shape, mark).is_some());
    match (event.text(Key::MemcpyDetails), event.get(Key::Shape)) {
        (Some(details), _) => Work::of_copy_details(&details).unwrap_or(Work::DeviceToDevice),
        (None, Some(Value::Text(shape))) if !shape.is_empty() => {
            [Work::Compute, Work::Compute16][usize::from(is_16_bit(shape))]
        }
        (None, Some(Value::Shared(_, shape))) if !shape.is_empty() => {
            [Work::Compute, Work::Compute16][usize::from(is_16_bit(shape.as_bytes()))]
        }
        _ => by_name,
    }
}

#[expect(clippy::filter_map_identity, reason = "unlike `flatten`, it reuses the vector's memory")]
fn without_gaps(drafts: Vec<Option<Draft>>) -> Vec<Draft> {
    drafts.into_iter().filter_map(|draft| draft).collect()
}

fn device_step(device: u32, (start, end): (i64, i64), event_count: u64) -> DeviceStep {
    DeviceStep {
        device,
        start,
        end,
        duration: end - start,
        event_count,
        breakdown: Breakdown::default(),
        in_containers: 0,
    }
}
