//! Steps on TPUs, which record their own spans: steps, or at least the runs of programs.

use std::collections::BTreeMap;

use super::cpu::sweep_groups;
use super::draft::{Draft, drafts_by_group, match_devices};
use super::events::HostWork;
use super::sweep::Sweep;
use super::{Breakdown, DeviceStep, Source, Work};
use crate::error::Result;
use crate::flow::Sorter;
use crate::hlo::split_program_id;
use crate::stages::PerName;
use crate::stages::grouping::{Cause, Groups, Nested, Node};
use crate::stages::windows::Windows;
use crate::xspace::{Key, LineKind};

#[derive(Clone)]
struct Span {
    plane: u32,
    on_line: (i64, i64),
    on_device: (i64, i64),
    /// If not, it is given the extent of its ops on the device's clock, from which the line's can stray far.
    has_device_clock: bool,
    node: Node,
    /// A position in [`TpuEvents::names`].
    name: u32,
    step_num: Option<i64>,
    totals: [i64; Work::COUNT],
    ops: u64,
    /// On the device's clock. Ops before it are counted.
    counted_until: i64,
    /// The time in any op, containers too.
    busy: i64,
    busy_until: i64,
}

impl Span {
    fn absorb(&mut self, next: &Self) {
        self.on_line.1 = self.on_line.1.max(next.on_line.1);
        self.on_device = (self.on_device.0.min(next.on_device.0), self.on_device.1.max(next.on_device.1));
        self.totals.iter_mut().zip(next.totals).for_each(|(total, more)| *total = total.saturating_add(more));
        self.ops += next.ops;
        self.busy = self.busy.saturating_add(next.busy);
    }

    fn device_step(&self) -> DeviceStep {
        let duration = self.on_device.1 - self.on_device.0;
        // Ops can reach past the span's end, but the parts must not add up to more than the whole.
        let mut left = duration;
        let totals = self.totals.map(|total| {
            let part = total.min(left);
            left -= part;
            part
        });
        let ((start, end), breakdown) = (self.on_line, Breakdown::of(&totals, &Work::ON_TPU));
        let between_ops = (self.busy.min(duration) - (duration - left)).max(0);
        DeviceStep {
            device: self.plane,
            start,
            end,
            duration,
            event_count: self.ops,
            breakdown,
            in_containers: between_ops,
        }
    }
}

type SpansByCore = Vec<Vec<Span>>;

struct Core {
    plane: usize,
    has_steps: bool,
    spans: Windows<Span>,
}

#[derive(Default)]
pub(super) struct TpuEvents {
    cores: Vec<Core>,
    kinds: PerName<Option<Work>>,
    name_positions: PerName<u32>,
    names: BTreeMap<Box<str>, u32>,
    has_infeed: bool,
}

impl TpuEvents {
    pub fn add(&mut self, nested: &Nested) {
        let (batch, line) = (&nested.batch, nested.batch.line());
        if batch.index.spans_tpu_work(batch.line_number) {
            self.add_spans(nested);
        }
        let core = self.cores.last_mut().filter(|core| core.plane == line.plane && line.kind == LineKind::TpuOps);
        let (Some(core), kinds) = (core, self.kinds.of(batch)) else { return };
        for event in batch.iter().filter(|event| event.has_start()) {
            let Some(span) = core.spans.find(event.start, event.end()) else { continue };
            let category = || event.dictionary.find(&event.metadata().stats, "hlo_category")?.text();
            let (start, end) = event.device_span();
            if !span.has_device_clock && event.keys.has(Key::DeviceOffset) {
                let (first, last) = if span.ops == 0 { (start, end) } else { span.on_device };
                span.on_device = (first.min(start), last.max(end));
            }
            span.ops += 1;
            span.busy += end.max(span.busy_until) - start.max(span.busy_until);
            span.busy_until = span.busy_until.max(end);
            if let Some(work) = *kinds[event.name as usize]
                .get_or_insert_with(|| Work::on_tpu(&category().unwrap_or_default(), &event.metadata().display_name))
            {
                span.totals[work as usize] += end.max(span.counted_until) - start.max(span.counted_until);
                span.counted_until = span.counted_until.max(end);
                self.has_infeed |= work == Work::InputWait;
            }
        }
    }

    fn add_spans(&mut self, nested: &Nested) {
        let (batch, line) = (&nested.batch, nested.batch.line());
        let mut core = self.cores.pop_if(|core| core.plane == line.plane).unwrap_or_else(|| Core {
            plane: line.plane,
            has_steps: line.kind == LineKind::TpuSteps,
            spans: Windows::with_capacity(line.event_count() as usize),
        });
        let positions = self.name_positions.of(batch);
        for (event, &node) in batch.iter().zip(&nested.nodes).filter(|(event, _)| event.has_start()) {
            let next = self.names.len() as u32;
            let name = *positions[event.name as usize]
                .get_or_insert_with(|| *self.names.entry(event.metadata().name.clone()).or_insert(next));
            let span = Span {
                plane: line.plane as u32,
                on_line: (event.start, event.end()),
                on_device: event.device_span(),
                has_device_clock: event.keys.has(Key::DeviceOffset),
                node,
                name,
                step_num: event.int(Key::StepNum),
                totals: [0; Work::COUNT],
                ops: 0,
                counted_until: i64::MIN,
                busy: 0,
                busy_until: i64::MIN,
            };
            core.spans.push(event.start, event.end(), span);
        }
        self.cores.push(core);
    }

    pub fn steps(mut self, groups: &Groups, host: &mut Sorter<HostWork>) -> Result<Vec<Draft>> {
        let has_steps = self.cores.iter().any(|core| core.has_steps);
        self.cores.retain(|core| core.has_steps == has_steps);
        let (mut by_group, ungrouped) = self.sort_into_groups(groups, has_steps)?;
        if !self.has_infeed {
            let sweeps = sweep_groups(groups, host, |_| Sweep::UNBOUNDED)?;
            by_group.iter_mut().zip(sweeps).for_each(|(draft, sweep)| blame_input(draft, sweep));
        }
        let mut drafts: Vec<Draft> =
            by_group.into_iter().flatten().filter(|draft| !draft.step.devices.is_empty()).collect();
        if has_steps {
            drafts.extend(unmarked_steps(ungrouped, Source::DeviceSteps, None));
            drafts.iter_mut().for_each(|draft| draft.step.source = Source::DeviceSteps);
        } else if drafts.is_empty() {
            drafts = self.repeat_steps();
        }
        drafts.iter_mut().for_each(Draft::measure_on_device);
        Ok(drafts)
    }

    /// Also returns each core's spans that are in no step.
    fn sort_into_groups(&self, groups: &Groups, has_steps: bool) -> Result<(Vec<Option<Draft>>, SpansByCore)> {
        let (mut drafts, mut ungrouped, mut lookup) = (drafts_by_group(groups), Vec::new(), groups.lookup());
        for core in &self.cores {
            let (mut runs, mut others) = (Vec::<(usize, Span)>::new(), Vec::new());
            let mut previous = None;
            for (_, _, span) in &core.spans.items {
                let group = lookup.group(Cause::node(span.node))?.filter(|group| has_steps || drafts[*group].is_some());
                match (group, runs.last_mut()) {
                    (Some(_), Some((_, run))) if group == previous => run.absorb(span),
                    (Some(group), _) => runs.push((group, span.clone())),
                    (None, _) if has_steps => others.push(span.clone()),
                    (None, _) => continue,
                }
                previous = group;
            }
            // A group that comes back to a core later is known by its longest stay.
            runs.sort_by_key(|(_, run)| run.on_device.0 - run.on_device.1);
            for (group, run) in runs {
                let devices =
                    &mut drafts[group].get_or_insert_with(|| Draft::of_group(group, &groups.list[group])).step.devices;
                match devices.last().is_some_and(|last| last.device == run.plane) {
                    true => others.push(run),
                    false => devices.push(run.device_step()),
                }
            }
            others.sort_by_key(|span| span.on_line);
            ungrouped.push(others);
        }
        Ok((drafts, ungrouped))
    }

    fn repeat_steps(self) -> Vec<Draft> {
        let (mut times, mut repeats) = (vec![0; self.names.len()], vec![false; self.names.len()]);
        let mut last_core = vec![None; self.names.len()];
        for (start, end, span) in self.cores.iter().flat_map(|core| &core.spans.items) {
            let program = span.name as usize;
            times[program] += i128::from(end - start);
            repeats[program] |= last_core[program].replace(span.plane) == Some(span.plane);
        }
        let repeated = self.names.iter().filter(|(_, program)| repeats[**program as usize]);
        let Some((name, dominant)) = repeated.max_by_key(|(_, program)| times[**program as usize]) else {
            return Vec::new();
        };
        let runs = |core: Core| {
            core.spans.items.into_iter().map(|item| item.2).filter(|span| span.name == *dominant).collect()
        };
        unmarked_steps(
            self.cores.into_iter().map(runs).collect(),
            Source::ProgramRepeats,
            Some(split_program_id(name).0),
        )
    }
}

fn unmarked_steps(cores: SpansByCore, source: Source, name: Option<&str>) -> Vec<Draft> {
    let draft = |spans: Vec<Span>| {
        let mut draft = Draft::unmarked(source);
        draft.step.name = name.map(str::to_owned);
        draft.step.step_num = spans.iter().find_map(|span| span.step_num);
        draft.step.devices = spans.iter().map(Span::device_step).collect();
        draft
    };
    match_devices(cores, |span| span.on_line).into_iter().map(draft).collect()
}

/// With no infeed op to wait in, a TPU that waits for input is idle. The host's input time explains that much of it.
fn blame_input(draft: &mut Option<Draft>, mut host: Sweep) {
    let input = host.totals().iter().sum::<i64>();
    for device in draft.iter_mut().flat_map(|draft| &mut draft.step.devices) {
        device.breakdown.set(Work::InputWait, input.min(device.breakdown.idle(device.duration)));
    }
}
