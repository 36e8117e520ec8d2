//! The stage that writes a table row by row.

use std::sync::Arc;

use futures::StreamExt;

use crate::error::Result;
use crate::flow::{Graph, Outlet};
use crate::lake::{Staging, Table, TableWriter, Written};

/// Calls `fill` for each message. No rows make no file.
pub fn write_stage<M: Send + Sync + 'static>(
    graph: &mut Graph,
    table: &'static Table,
    staging: Staging,
    from: &Outlet<Arc<M>>,
    fill: impl Fn(&mut TableWriter, &M) -> Result<()> + Send + Sync + 'static,
) -> Outlet<Option<Written>> {
    let mut stage = graph.stage(format!("write_{}", table.name), format!("writes a row for {}", table.grain));
    let (mut messages, fill) = (stage.input(from), Arc::new(fill));
    stage.returns(async move |cx| {
        let mut writer = TableWriter::new(table, staging);
        while let Some(message) = messages.next().await {
            let fill = fill.clone();
            writer = cx.compute(move || fill(&mut writer, &message).map(|()| writer)).await?;
        }
        let written = cx.compute(|| writer.finish()).await?;
        cx.count_rows(written.as_ref().map_or(0, |written| written.rows as usize));
        Ok(written)
    })
}
