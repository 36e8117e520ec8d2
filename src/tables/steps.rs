//! The tables of steps.

use super::{Capture, HostSummary, host_key};
use crate::error::Result;
use crate::lake::{Cell, TableWriter, row};
use crate::stages::steps::{Breakdown, Step, Work};

struct Placed<'a> {
    host: &'a HostSummary,
    step: &'a Step,
    next: Option<&'a Step>,
    key: [(&'static str, Cell<'a>); 3],
}

fn placed_steps(capture: &Capture) -> impl Iterator<Item = Placed<'_>> {
    let numbers = capture.alignment.iter().flat_map(|alignment| &alignment.numbers);
    capture.hosts.iter().zip(numbers).flat_map(|(host, aligned)| {
        host.steps.iter().enumerate().map(move |(at, step)| {
            let key = row![step: at, step_num: step.step_num, aligned_step: aligned[at]];
            Placed { host, step, next: host.steps.get(at + 1), key }
        })
    })
}

fn shared_parts(breakdown: &Breakdown) -> [(&'static str, Cell<'static>); 6] {
    row![
        device_compute_ps: breakdown.device_compute(),
        device_compute_16bit_ps: breakdown.get(Work::Compute16),
        device_to_host_ps: breakdown.get(Work::DeviceToHost),
        device_to_device_ps: breakdown.get(Work::DeviceToDevice),
        input_wait_ps: breakdown.get(Work::InputWait),
        collective_ps: breakdown.get(Work::Collective),
    ]
}

pub fn steps(writer: &mut TableWriter, capture_id: &str, capture: &Capture) -> Result<()> {
    placed_steps(capture).try_for_each(|Placed { host, step, next, key }| {
        let timing = row![
            name: &step.name,
            source: step.source.name(),
            measured_on: if step.is_measured_on_device { "device" } else { "host" },
            start_ps: step.start,
            duration_ps: step.duration,
            period_ps: next.and_then(|next| step.period_to(next)),
            is_incomplete: step.is_incomplete,
            device_count: step.devices.len(),
        ];
        let other_parts = row![
            kernel_launch_ps: step.breakdown.get(Work::Launch),
            host_to_device_ps: step.breakdown.get(Work::HostToDevice),
            host_copy_ps: step.breakdown.get(Work::HostCopy),
            host_compute_ps: step.breakdown.get(Work::HostCompute),
            idle_ps: step.breakdown.idle(step.duration),
        ];
        writer.push(&[&host_key(capture_id, &host.entry), &key, &timing, &shared_parts(&step.breakdown), &other_parts])
    })
}

pub fn device_steps(writer: &mut TableWriter, capture_id: &str, capture: &Capture) -> Result<()> {
    placed_steps(capture).try_for_each(|Placed { host, step, next, key }| {
        step.devices.iter().try_for_each(|on_device| {
            let next = next.and_then(|next| next.devices.iter().find(|other| other.device == on_device.device));
            let (device, breakdown) = (&host.survey.devices[on_device.device as usize], &on_device.breakdown);
            let timing = row![
                start_ps: on_device.start,
                duration_ps: on_device.duration,
                period_ps: next.map(|next| next.start - on_device.start),
                is_incomplete: step.is_incomplete,
                event_count: on_device.event_count,
            ];
            let other_parts =
                row![host_to_device_ps: breakdown.get(Work::HostToDevice), idle_ps: breakdown.idle(on_device.duration)];
            let (host_key, device) = (host_key(capture_id, &host.entry), row![device: &device.name]);
            writer.push(&[&host_key, &device, &key, &timing, &shared_parts(breakdown), &other_parts])
        })
    })
}
