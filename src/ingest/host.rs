//! The graph that reads one host's file.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::events::add_event_stages;
use super::progress::Share;
use crate::error::{Error, Result};
use crate::flow::{Context, Graph, Input, Outlet, Output, Runtime};
use crate::lake::{Staging, Written};
use crate::source;
use crate::stages::grouping::{self, Groups, Links, Nested, Nester};
use crate::stages::kernels::{self, KernelMeter, KernelRows};
use crate::stages::ops::{self, Identifier, OpMeter, Ops};
use crate::stages::reorder::sort_lines;
use crate::stages::state::{HostState, Parts};
use crate::stages::steps::{self, Resolved, StepEvents};
use crate::stages::survey::{Survey, Surveyor};
use crate::stages::tf_data;
use crate::xspace::{Batch, Index, Keys, Line, Outline, Plane, PlaneKind, decode};

#[derive(Clone, Default)]
pub struct Reading {
    pub path: PathBuf,
    pub parts: Parts,
    /// The capture's id, the host's name and the host's id, if its events are to be written.
    pub events_key: Option<[String; 3]>,
    pub batch_bytes: u64,
    pub sorts_lines: bool,
    pub staging: Staging,
    pub progress: Rc<Share>,
}

pub type HostOutput = (Arc<HostState>, Option<Written>);

pub async fn read(runtime: &Runtime, reading: Reading) -> Result<HostOutput> {
    let run = async |reading| {
        let (graph, output) = graph(reading);
        graph.run(runtime).await?;
        output.only().await
    };
    match run(reading.clone()).await {
        Err(Error::Unsorted) => run(Reading { sorts_lines: true, ..reading }).await,
        outcome => outcome,
    }
}

pub fn graph(reading: Reading) -> (Graph, Input<HostOutput>) {
    let (mut graph, reading) = (Graph::default(), Rc::new(reading));
    let index = index_stage(&mut graph, reading.clone());
    let batches = decode_stage(&mut graph, &index, reading.clone());
    let survey = survey_stage(&mut graph, &index, &batches);
    let (nested, groups) = grouping_stages(&mut graph, &index, &batches);
    let (ops, kernels) = op_stages(&mut graph, &index, &nested, &groups);
    let steps = step_stages(&mut graph, &index, &nested, &groups);
    let events = add_event_stages(&mut graph, reading.clone(), &index, &batches, &groups, &steps);

    let mut stage = graph.stage("host_state", "gathers the host's partial state");
    let survey = stage.input(&survey);
    let ops = reading.parts.ops.then(|| stage.input(&ops));
    let kernels = reading.parts.kernels.then(|| stage.input(&kernels));
    let steps = reading.parts.steps.then(|| stage.input(&steps));
    let events = reading.events_key.is_some().then(|| stage.input(&events));
    let output = stage.returns(async |_| {
        let steps = only_if(steps).await?.map(|resolved| resolved.steps.clone());
        let state = HostState {
            survey: survey.only().await?,
            ops: only_if(ops).await?,
            kernels: only_if(kernels).await?,
            steps,
        };
        Ok((Arc::new(state), only_if(events).await?.flatten()))
    });
    let output = graph.want(&output);
    (graph, output)
}

pub(super) async fn only_if<T>(input: Option<Input<T>>) -> Result<Option<T>> {
    match input {
        Some(input) => input.only().await.map(Some),
        None => Ok(None),
    }
}

fn index_stage(graph: &mut Graph, reading: Rc<Reading>) -> Outlet<Arc<Index>> {
    graph.stage("index", "reads the dictionaries, and cuts lines into batches").returns(async move |cx| {
        let (path, batch_bytes, account) = (reading.path.clone(), reading.batch_bytes, cx.account());
        let open = move || source::open(&path).and_then(|data| Ok((Outline::read(&data)?, data)));
        let (mut outline, data) = cx.compute(open).await?;
        let planes = std::mem::take(&mut outline.planes);
        if planes.iter().map(|plane| plane.dictionary_bytes()).sum::<u64>() > account.limit() as u64 {
            return Err(Error::bad_input(
                "its names alone are larger than the memory limit",
                None,
                "raise --memory-limit",
            ));
        }
        let lines = planes.iter().enumerate().flat_map(|(number, plane)| {
            let (kind, data) = (PlaneKind::of(&plane.name), &data);
            plane.lines.iter().map(move |range| (data.clone(), number, kind, range.clone()))
        });
        let lines = lines.map(|(data, plane, kind, range)| move || Line::read(&data, plane, kind, range, batch_bytes));
        let lines: Vec<_> = lines.map(|read| cx.compute(read)).collect();
        let planes = planes.into_iter().map(|plane| (data.clone(), plane));
        let planes: Vec<_> = planes.map(|(data, plane)| cx.compute(move || Plane::read(&data, plane))).collect();
        let lines: Vec<_> = stream::iter(lines).then(|line| line).try_collect().await?;
        let planes: Vec<_> = stream::iter(planes).then(|plane| plane).try_collect().await?;
        cx.count_rows(lines.len());
        let mut index = Index::new(data, outline, planes, lines)?;
        index.receipt = Some(Box::new(account.reserve(index.planes.iter().map(|plane| plane.dictionary.size()).sum())));
        if reading.sorts_lines {
            index = cx.compute(move || sort_lines(index, batch_bytes, &account)).await?;
        }
        Ok(Arc::new(index))
    })
}

fn decode_stage(graph: &mut Graph, index: &Outlet<Arc<Index>>, reading: Rc<Reading>) -> Outlet<Arc<Batch>> {
    let mut stage = graph.stage("decode", "decodes events on every thread, with only the stats that are needed");
    let index = stage.input(index);
    let (parts, has_events) = (reading.parts, reading.events_key.is_some());
    let needs = [
        (true, grouping::KEYS),
        (parts.ops || parts.kernels, ops::KEYS),
        (parts.kernels, kernels::KEYS),
        (parts.steps || has_events, steps::KEYS),
        (has_events, tf_data::KEYS),
    ];
    let wanted =
        needs.into_iter().filter(|(is_needed, _)| *is_needed).fold(Keys::default(), |all, (_, keys)| all.and(keys));
    // Writing events takes about three times as long as the first reading.
    let weight = if has_events { 0.25 } else { 1.0 };
    stage.streams(async move |cx, output| {
        decode_all(&cx, index.only().await?, wanted, &output, (&reading.progress, weight)).await
    })
}

/// Sends every batch in reading order. The weight is this reading's part of the file's progress.
pub(super) async fn decode_all(
    cx: &Context,
    index: Arc<Index>,
    wanted: Keys,
    output: &Output<Arc<Batch>>,
    (progress, weight): (&Share, f64),
) -> Result<()> {
    let event_count: u64 = index.planes.iter().map(|plane| plane.event_count).sum();
    let chunks = index
        .lines
        .iter()
        .enumerate()
        .flat_map(|(line, lines)| lines.chunks.iter().map(move |chunk| (line, chunk.clone())));
    let jobs = chunks.map(|(line, chunk)| {
        let (index, account) = (index.clone(), cx.account());
        move || {
            let mut batch = decode(&index, line, &chunk, wanted)?;
            batch.receipt = Some(Box::new(account.reserve(batch.size())));
            Ok(Arc::new(batch))
        }
    });
    let mut batches = cx.compute_each(stream::iter(jobs));
    while let Some(batch) = batches.try_next().await? {
        cx.count_rows(batch.events.len());
        progress.advance(weight * batch.events.len() as f64 / event_count as f64);
        output.send(batch).await;
    }
    Ok(())
}

fn survey_stage(graph: &mut Graph, index: &Outlet<Arc<Index>>, batches: &Outlet<Arc<Batch>>) -> Outlet<Arc<Survey>> {
    let mut stage = graph.stage("survey", "finds the host's and devices' facts, and what is doubtful");
    let (index, batches) = (stage.input(index), stage.input(batches));
    stage.returns(async |cx| {
        Ok(Arc::new(cx.fold(batches, Surveyor::new(index.only().await?), Surveyor::add).await?.finish()))
    })
}

fn grouping_stages(
    graph: &mut Graph,
    index: &Outlet<Arc<Index>>,
    batches: &Outlet<Arc<Batch>>,
) -> (Outlet<Arc<Nested>>, Outlet<Arc<Groups>>) {
    let mut stage = graph.stage("links", "nests each line's events, and collects the links between lines");
    let (index, batches) = (stage.input(index), stage.input(batches));
    let (nested, links) = stage.streams_and_keeps(async |cx, output| {
        let nester = Nester::new(&*index.only().await?, Some(Links::new(cx.account())));
        cx.scan(batches, &output, nester, Nester::add).await?.links.ok_or_else(|| Error::bug("the links were lost"))
    });
    let mut stage = graph.stage("grouping", "joins the links, and gives each root the events that it caused");
    let links = stage.take(links);
    let groups = stage.returns(async |cx| {
        let links = links.only().await?;
        let groups = cx.compute(|| links.resolve()).await?;
        cx.count_rows(groups.list.len());
        Ok(Arc::new(groups))
    });
    (nested, groups)
}

fn op_stages(
    graph: &mut Graph,
    index: &Outlet<Arc<Index>>,
    nested: &Outlet<Arc<Nested>>,
    groups: &Outlet<Arc<Groups>>,
) -> (Outlet<Arc<Ops>>, Outlet<Arc<KernelRows>>) {
    let mut stage = graph.stage("op_names", "tells which op each event is, from its names and the HLO");
    let (file, nested) = (stage.input(index), stage.input(nested));
    let identified = stage.streams(async |cx, output| {
        cx.scan(nested, &output, Identifier::new(file.only().await?, &cx.account()), Identifier::add).await.map(drop)
    });

    let mut stage = graph.stage("op_metrics", "adds up each op's runs, self time and costs");
    let (file, events, groups) = (stage.input(index), stage.input(&identified), stage.input(groups));
    let ops = stage.returns(async |cx| {
        let meter = cx.fold(events, OpMeter::new(file.only().await?, &cx.account()), OpMeter::add).await?;
        let groups = groups.only().await?;
        cx.compute(move || meter.finish(&groups).map(Arc::new)).await
    });

    let mut stage = graph.stage("kernels", "adds up each GPU kernel's launches");
    let events = stage.input(&identified);
    let kernels = stage.returns(async |cx| {
        let meter = cx.fold(events, KernelMeter::default(), KernelMeter::add).await?;
        cx.compute(|| Ok(Arc::new(meter.finish()))).await
    });
    (ops, kernels)
}

fn step_stages(
    graph: &mut Graph,
    index: &Outlet<Arc<Index>>,
    nested: &Outlet<Arc<Nested>>,
    groups: &Outlet<Arc<Groups>>,
) -> Outlet<Arc<Resolved>> {
    let mut stage = graph.stage("steps", "keeps each event's kind of work, then finds and breaks down the steps");
    let (index, nested, groups) = (stage.input(index), stage.input(nested), stage.input(groups));
    stage.returns(async |cx| {
        let events = cx.fold(nested, StepEvents::new(index.only().await?, &cx.account()), StepEvents::add).await?;
        let groups = groups.only().await?;
        cx.compute(move || events.resolve(&groups).map(Arc::new)).await
    })
}
