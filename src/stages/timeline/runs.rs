//! Each call of a program on a device. A TPU records them; elsewhere they are worked out from the program's ops.

use std::collections::{BTreeMap, VecDeque};

use bytemuck::{Pod, Zeroable};

use super::Part;
use super::activity::{Activity, Label, NO_ID};
use super::sweep::DeviceSweep;
use crate::error::Result;
use crate::flow::{IdTable, Keyed, Packed};
use crate::xspace::LineKind;

/// How many calls of one program can be under way at once, as on a CPU with async dispatch.
const CONCURRENT_CALLS: usize = 16;
const SOURCES: [&str; 4] = ["device", "run_id", "launch", "repeats"];

/// A kernel's correlation id, and the number of the host event that launched its whole program.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Launch {
    pub id: i64,
    pub run: i64,
}

impl Keyed for Launch {
    type Key = i64;

    #[inline]
    fn key(&self) -> i64 {
        self.id
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ProgramRun {
    pub start: i64,
    pub duration: i64,
    pub busy: i64,
    pub op_count: u64,
    pub call_index: u64,
    /// That of one of its ops, or of the run itself.
    pub label: u32,
    pub plane: u32,
    pub step: u32,
    pub source: u32,
}

impl ProgramRun {
    pub fn source(&self) -> &'static str {
        SOURCES[self.source as usize]
    }
}

#[derive(Default)]
struct Program {
    calls: u64,
    /// With the id that its ops share, if they have one.
    open: VecDeque<(i64, ProgramRun)>,
    /// The labels that run once per call and come first or last in it, for calls that have no id.
    opener: Option<u32>,
    closer: Option<u32>,
    has_closed: bool,
}

pub(super) struct RunFinder<'a> {
    labels: &'a [Label],
    programs: Vec<Program>,
    program_of_label: Vec<Option<usize>>,
    /// On a TPU: each recorded run's end, and the busy time and op count at its start.
    recorded: VecDeque<(i64, ProgramRun)>,
    tpu_ops: u64,
    launches: IdTable<Launch>,
    found: &'a mut Packed<ProgramRun>,
}

impl<'a> RunFinder<'a> {
    pub fn new(
        labels: &'a [Label],
        plane: usize,
        launches: IdTable<Launch>,
        found: &'a mut Packed<ProgramRun>,
    ) -> Self {
        let mut members = BTreeMap::<_, Vec<u32>>::new();
        for (label, position) in
            labels.iter().zip(0..).filter(|(label, _)| label.plane == plane && label.part != Some(Part::Unknown))
        {
            let key = (label.op.program_id, label.op.program_name.as_ref().filter(|_| label.op.program_id.is_none()));
            if key != (None, None) && matches!(label.line, LineKind::Stream | LineKind::Thread | LineKind::TpuModules) {
                members.entry(key).or_default().push(position);
            }
        }
        let mut program_of_label = vec![None; labels.len()];
        for (program, members) in members.values().enumerate() {
            members.iter().for_each(|label| program_of_label[*label as usize] = Some(program));
        }
        let programs = members.values().map(|members| delimit(members, labels)).collect();
        Self { labels, programs, program_of_label, recorded: VecDeque::new(), tpu_ops: 0, launches, found }
    }

    #[inline]
    pub fn add(&mut self, activity: &Activity, sweep: &DeviceSweep) -> Result<()> {
        let (Activity { start, end, detail, label, plane }, line) =
            (*activity, self.labels[activity.label as usize].line);
        self.tpu_ops += u64::from(line == LineKind::TpuOps);
        let Some(program) = self.program_of_label[label as usize].map(|program| &mut self.programs[program]) else {
            return Ok(());
        };
        let mut begin = |source| {
            program.calls += 1;
            ProgramRun {
                start,
                duration: 0,
                busy: 0,
                op_count: 0,
                call_index: program.calls - 1,
                label,
                plane,
                step: sweep.step_at(start),
                source,
            }
        };
        let (id, source) = match line {
            LineKind::TpuModules => {
                let (busy, op_count) = (sweep.time_in(Part::Copy, start), self.tpu_ops);
                self.recorded.push_back((end, ProgramRun { duration: detail, busy, op_count, ..begin(0) }));
                return Ok(());
            }
            LineKind::Thread => (detail, 1),
            _ => (self.launches.get(detail)?.map_or(NO_ID, |launch| launch.run), 2),
        };
        let begins_anew = id == NO_ID && (program.has_closed || program.opener == Some(label));
        let position = program.open.iter().rposition(|open| open.0 == id).filter(|_| !begins_anew);
        if position.is_none() {
            program.open.push_back((id, begin(if id == NO_ID { 3 } else { source })));
        }
        let last = program.open.len() - 1;
        let run = &mut program.open[position.unwrap_or(last)].1;
        let run_end = run.start + run.duration;
        run.busy += end.max(run_end) - start.max(run_end);
        (run.duration, run.op_count) = (end.max(run_end) - run.start, run.op_count + 1);
        program.has_closed = program.closer == Some(label);
        let oldest = (program.open.len() > CONCURRENT_CALLS).then(|| program.open.pop_front()).flatten();
        oldest.map_or(Ok(()), |(_, run)| self.found.push(run))
    }

    #[inline]
    pub fn close_until(&mut self, time: i64, sweep: &DeviceSweep) -> Result<()> {
        while let Some((end, run)) = self.recorded.pop_front_if(|(end, _)| *end <= time) {
            // The busy share is measured on the line's clock, and the duration on the device's.
            let share = i128::from(sweep.time_in(Part::Copy, end) - run.busy) * i128::from(run.duration);
            let busy =
                share.checked_div((end - run.start).into()).map_or(0, |busy| busy.min(run.duration.into()) as i64);
            self.found.push(ProgramRun { busy, op_count: self.tpu_ops - run.op_count, ..run })?;
        }
        Ok(())
    }

    pub fn finish(mut self, sweep: &DeviceSweep) -> Result<()> {
        self.close_until(i64::MAX, sweep)?;
        self.programs.iter().flat_map(|program| &program.open).try_for_each(|(_, run)| self.found.push(*run))
    }
}

/// Ops in a loop run more often than the program, so only the rarest ops can tell its calls apart.
fn delimit(members: &[u32], labels: &[Label]) -> Program {
    let label = |position: &&u32| &labels[**position as usize];
    let fewest = members.iter().map(|at| label(&at).count).min().unwrap_or(0);
    // The capture's window can cut a call, so that some ops are seen once more than others.
    let runs_once = |at: &&u32| label(at).count <= fewest + u64::from(fewest > 1);
    let opener = members.iter().min_by_key(|at| label(at).first_start).filter(runs_once).copied();
    let closer =
        members.iter().filter(runs_once).max_by_key(|at| label(at).last_start).filter(|_| opener.is_none()).copied();
    Program { opener, closer, ..Program::default() }
}
