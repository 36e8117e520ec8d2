//! The tables of allocators.

use super::{Cells, Host, host_key};
use crate::error::Result;
use crate::lake::{Cell, HostEntry, TableWriter, row};
use crate::stages::memory::{Allocator, Live, MemoryTimeline, Snapshot};

fn levels(snapshot: &Snapshot) -> Cells<'static, 3> {
    row![allocated_bytes: snapshot.allocated.get(), reserved_bytes: snapshot.reserved.get(), free_bytes: snapshot.available.get()]
}

fn fragmentation(snapshot: &Snapshot) -> Cells<'static, 1> {
    row![fragmentation_percent: snapshot.fragmentation().map(|share| 100.0 * share)]
}

pub fn memory_allocators(writer: &mut TableWriter, capture_id: &str, host: &Host) -> Result<()> {
    host.state.allocators.iter().try_for_each(|Allocator { name, peak, lifetime_peak, allocations, frees, .. }| {
        writer.push(&[
            &host_key(capture_id, &host.entry),
            &row![allocator: name, peak_bytes: peak.in_use(), peak_ps: peak.time, peak_step: peak.step.get()],
            &levels(peak),
            &row![capacity_bytes: peak.capacity()],
            &fragmentation(peak),
            &row![lifetime_peak_allocated_bytes: *lifetime_peak, allocation_count: *allocations, free_count: *frees],
        ])
    })
}

pub fn memory_allocations(writer: &mut TableWriter, capture_id: &str, host: &Host) -> Result<()> {
    let key = host_key(capture_id, &host.entry);
    for Allocator { name, peak, live, .. } in host.state.allocators.iter() {
        for live @ Live { first, .. } in live {
            writer.push(&[
                &key,
                &row![allocator: name, kind: "allocation", step: first.step.get()],
                &row![op: &live.op, region_type: &live.region, data_type: first.data_type(), shape: &live.shape],
                &row![count: live.count, size_bytes: first.size.get(), requested_bytes: first.requested.get(), total_bytes: live.bytes()],
            ])?;
        }
        let unseen = peak
            .allocated
            .get()
            .map(|allocated| i128::from(allocated) - live.iter().filter_map(Live::bytes).sum::<i128>());
        let unknown = ["step", "op", "region_type", "data_type", "shape", "count", "size_bytes", "requested_bytes"]
            .map(|column| (column, Cell::Null));
        for (kind, bytes) in [("reserved", peak.reserved.get().map(i128::from)), ("before_capture", unseen)] {
            if bytes.is_some_and(|bytes| bytes > 0) {
                writer.push(&[&key, &row![allocator: name, kind: kind], &unknown, &row![total_bytes: bytes]])?;
            }
        }
    }
    Ok(())
}

pub fn memory_timeline(
    writer: &mut TableWriter,
    capture_id: &str,
    host: &HostEntry,
    timeline: &MemoryTimeline,
) -> Result<()> {
    timeline.snapshots.try_for_each(|snapshot| {
        let cells = row![
            allocator: timeline.names.get(snapshot.allocator),
            time_ps: snapshot.time,
            step: snapshot.step.get(),
            activity: if snapshot.is_allocation() { "allocation" } else { "free" },
            size_bytes: snapshot.size.get(),
            requested_bytes: snapshot.requested.get(),
            address: format!("{:#x}", snapshot.address),
            op: timeline.names.get(snapshot.op),
            region_type: timeline.names.get(snapshot.region),
            data_type: snapshot.data_type(),
            shape: timeline.names.get(snapshot.shape),
            in_use_bytes: snapshot.in_use(),
        ];
        writer.push(&[&host_key(capture_id, host), &cells, &levels(&snapshot), &fragmentation(&snapshot)])
    })
}
