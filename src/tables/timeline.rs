//! The tables of devices' timelines.

use std::collections::HashMap;

use super::{Host, host_key};
use crate::error::Result;
use crate::lake::{HostEntry, TableWriter, row};
use crate::stages::timeline::{DeviceTime, Label, NO_STEP, Part, Timeline};

pub fn device_time(writer: &mut TableWriter, capture_id: &str, host: &Host) -> Result<()> {
    for DeviceTime { device, rows, .. } in host.state.device_times.iter() {
        for (step, times) in rows {
            let cells = row![
                device: device,
                step: *step,
                step_num: step.and_then(|step| host.state.steps.get(step as usize)?.step_num),
                window_ps: times.iter().sum::<i64>(),
                compute_ps: times[Part::Compute as usize],
                exposed_collective_ps: times[Part::Collective as usize],
                exposed_copy_ps: times[Part::Copy as usize],
                idle_ps: times[Part::Idle as usize],
                unknown_ps: times[Part::Unknown as usize],
            ];
            writer.push(&[&host_key(capture_id, &host.entry), &cells])?;
        }
    }
    Ok(())
}

pub fn device_gaps(writer: &mut TableWriter, capture_id: &str, host: &Host) -> Result<()> {
    for DeviceTime { device, gaps, .. } in host.state.device_times.iter() {
        for (gap, rank) in gaps.iter().zip(1_u64..) {
            let cells = row![
                device: device,
                rank: rank,
                start_ps: gap.start,
                duration_ps: gap.duration,
                step: gap.step,
                op_before: &gap.op_before,
                op_after: &gap.op_after,
                host_activity: gap.host_activity.as_ref().map(|(event, _)| event),
                host_thread: gap.host_activity.as_ref().map(|(_, line)| line),
            ];
            writer.push(&[&host_key(capture_id, &host.entry), &cells])?;
        }
    }
    Ok(())
}

fn program_ids(timeline: &Timeline) -> Vec<Option<String>> {
    timeline.labels.iter().map(|label| label.op.program_id.map(|id| id.to_string())).collect()
}

pub fn module_runs(writer: &mut TableWriter, capture_id: &str, host: &HostEntry, timeline: &Timeline) -> Result<()> {
    let (key, program_ids) = (host_key(capture_id, host), program_ids(timeline));
    timeline.runs.try_for_each(|run| {
        let cells = row![
            device: &timeline.index.planes[run.plane as usize].name,
            program_id: &program_ids[run.label as usize],
            program_name: &timeline.labels[run.label as usize].op.program_name,
            call_index: run.call_index,
            step: Some(run.step).filter(|step| *step != NO_STEP),
            start_ps: run.start,
            duration_ps: run.duration,
            busy_ps: run.busy,
            op_count: run.op_count,
            source: run.source(),
        ];
        writer.push(&[&key, &cells])
    })
}

pub fn collectives(writer: &mut TableWriter, capture_id: &str, host: &HostEntry, timeline: &Timeline) -> Result<()> {
    let (key, program_ids) = (host_key(capture_id, host), program_ids(timeline));
    // An op's cost goes to the kernel of it that ran most often.
    let mut charged = HashMap::new();
    for (label, number) in
        timeline.labels.iter().zip(0..).filter(|(label, _)| label.collective.is_some() && label.op.kernel.is_some())
    {
        let best = charged.entry((label.plane, label.op.key())).or_insert((label.count, number));
        *best = (*best).max((label.count, number));
    }
    let is_charged = |(label, number): (&Label, u32)| {
        charged.get(&(label.plane, label.op.key())).is_none_or(|best| best.1 == number)
    };
    let is_charged: Vec<_> = timeline.labels.iter().zip(0..).map(is_charged).collect();
    timeline.collectives.try_for_each(|run| {
        let costed = is_charged[run.label as usize].then_some(&timeline.labels[run.label as usize].op);
        let (label, is_whole) = (&timeline.labels[run.label as usize], run.duration >= 0);
        let cells = row![
            device: &timeline.index.planes[run.plane as usize].name,
            kind: label.collective.map(|(kind, _)| kind.0),
            name: &label.op.name,
            program_id: &program_ids[run.label as usize],
            framework_op: &label.op.framework_name,
            kernel_name: &label.op.kernel,
            call_index: run.call_index,
            step: Some(run.step).filter(|step| *step != NO_STEP),
            is_async: run.is_async != 0,
            start_ps: run.start,
            duration_ps: is_whole.then_some(run.duration),
            exposed_ps: is_whole.then_some(run.exposed),
            size_bytes: label.bytes,
            replica_groups: &label.op.replica_groups,
            group_size: label.op.group_size,
            flops: costed.and_then(|op| Some(op.flops? as f64)),
            bytes_accessed: costed.and_then(|op| Some(op.bytes_accessed? as f64)),
            cost_source: costed.and_then(|op| op.cost_source.name()),
        ];
        writer.push(&[&key, &cells])
    })
}
