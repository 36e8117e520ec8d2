//! The graph that turns the states of a capture's hosts into its tables.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::host::{self, Reading};
use super::plan::{CaptureJob, HostJob, lacking};
use super::progress::Progress;
use super::write::write_stage;
use crate::error::{Error, Result};
use crate::flow::{Context, Graph, Input, Outlet, Rows, Runtime};
use crate::lake::{HostEntry, Staging, StateCache, Table, TableWriter, Written};
use crate::source::{self, Rejection};
use crate::stages::combine::CombinedOps;
use crate::stages::diagnostic::Kind;
use crate::stages::kernels::Kernels;
use crate::stages::overview::Overview;
use crate::stages::recommendations::recommend;
use crate::stages::state::Part;
use crate::tables::overview::Findings;
use crate::tables::{Capture, Host, bookkeeping, host_code, input, memory, ops, overview, steps, timeline};

/// What a capture's graph needs of its run.
#[derive(Clone, Default)]
pub struct Workplace {
    pub staging: Staging,
    pub cache: StateCache,
    pub batch_bytes: u64,
    pub progress: Progress,
    pub rejections: Rc<RefCell<Vec<Rejection>>>,
}

#[derive(Clone)]
pub struct CaptureOutput {
    pub capture: Arc<Capture>,
    pub ops: Option<Arc<CombinedOps>>,
    pub findings: Option<Arc<Findings>>,
    pub tables: Vec<Written>,
}

impl Rows for Host {
    fn rows(&self) -> usize {
        1
    }
}

/// A host's graph has steps that one thread does alone, so a second host fills the gaps.
pub fn hosts_at_once(runtime: &Runtime) -> usize {
    runtime.threads().min(runtime.memory_limit() >> 27).clamp(1, 16)
}

pub fn graph(job: CaptureJob, workplace: Workplace) -> (Graph, Input<CaptureOutput>) {
    let (mut graph, job) = (Graph::default(), Rc::new(job));
    let hosts = hosts_stage(&mut graph, job.clone(), workplace.clone());
    let (combined, kernels) = combine_stages(&mut graph, &hosts);
    let capture = capture_stage(&mut graph, job.clone(), &hosts);
    let findings = overview_stage(&mut graph, &capture, &combined);

    let mut writers = Writers { graph: &mut graph, job: &job, staging: &workplace.staging, outlets: Vec::new() };
    writers.add("captures", &capture, bookkeeping::captures);
    writers.add("sources", &capture, bookkeeping::sources);
    writers.add("hosts", &capture, bookkeeping::hosts);
    writers.add("devices", &capture, bookkeeping::devices);
    writers.add("labels", &capture, bookkeeping::labels);
    writers.add("diagnostics", &capture, bookkeeping::diagnostics);
    writers.add("op_metrics", &hosts, ops::op_metrics);
    writers.add("framework_op_stats", &combined, ops::framework_op_stats);
    writers.add("hlo_stats", &hosts, ops::hlo_stats);
    writers.add("kernel_stats", &kernels, ops::kernel_stats);
    writers.add("steps", &capture, steps::steps);
    writers.add("device_steps", &capture, steps::device_steps);
    writers.add("overview", &findings, overview::overview);
    writers.add("recommendations", &findings, overview::recommendations);
    writers.add("input_pipeline", &capture, steps::input_pipeline);
    writers.add("input_ops", &hosts, input::input_ops);
    writers.add("op_profile", &combined, overview::op_profile);
    writers.add("pod_stats", &capture, steps::pod_stats);
    writers.add("memory_allocators", &hosts, memory::memory_allocators);
    writers.add("memory_allocations", &hosts, memory::memory_allocations);
    writers.add("tf_functions", &hosts, host_code::tf_functions);
    writers.add("tf_data_iterators", &hosts, input::tf_data_iterators);
    writers.add("tf_data_bottlenecks", &capture, input::tf_data_bottlenecks);
    writers.add("device_time", &hosts, timeline::device_time);
    writers.add("device_gaps", &hosts, timeline::device_gaps);
    writers.add("annotations", &hosts, host_code::annotations);
    let rules = job.categories.clone();
    writers.add("op_categories", &hosts, move |writer, id, host| host_code::op_categories(writer, id, host, &rules));
    let written = writers.outlets;

    let mut stage = graph.stage("commit", "hands the finished files to the lake, which makes them live together");
    let written: Vec<_> = written.iter().map(|outlet| stage.input(outlet)).collect();
    let capture = stage.input(&capture);
    let ops = job.parts().contains(&Part::Ops).then(|| stage.input(&combined));
    let findings = job.writes("overview").then(|| stage.input(&findings));
    let output = stage.returns(async |_| {
        let tables: Vec<_> = stream::iter(written).then(Input::only).try_collect().await?;
        let (ops, findings) = (stream::iter(ops).flatten().next().await, stream::iter(findings).flatten().next().await);
        Ok(CaptureOutput {
            capture: capture.only().await?,
            ops,
            findings,
            tables: tables.into_iter().flatten().collect(),
        })
    });
    let output = graph.want(&output);
    (graph, output)
}

struct Writers<'a> {
    graph: &'a mut Graph,
    job: &'a CaptureJob,
    staging: &'a Staging,
    outlets: Vec<Outlet<Option<Written>>>,
}

impl Writers<'_> {
    fn add<M: Send + Sync + 'static>(
        &mut self,
        name: &'static str,
        from: &Outlet<Arc<M>>,
        fill: impl Fn(&mut TableWriter, &str, &M) -> Result<()> + Send + Sync + 'static,
    ) {
        if self.job.writes(name) {
            // Boxed, so that the stage is compiled once for each kind of message and not once for each table.
            let id = self.job.id.clone();
            let fill: Box<dyn Fn(&mut TableWriter, &M) -> _ + Send + Sync> =
                Box::new(move |writer, message| fill(writer, &id, message));
            self.outlets.push(write_stage(self.graph, Table::named(name), self.staging.clone(), from, fill));
        }
    }
}

fn hosts_stage(graph: &mut Graph, job: Rc<CaptureJob>, workplace: Workplace) -> Outlet<Arc<Host>> {
    graph.stage("hosts", "gets each host's state from its file, or from the lake's cache").streams(
        async move |cx, output| {
            let hosts = stream::iter(&job.hosts).map(|host| get_host(&cx, &job, host, &workplace));
            let mut hosts = hosts.buffered(hosts_at_once(cx.runtime()));
            while let Some(host) = hosts.try_next().await? {
                if let Some(host) = host {
                    cx.count_rows(1);
                    output.send(Arc::new(host)).await;
                }
            }
            Ok(())
        },
    )
}

/// `None` if a new file is rejected. A host that the lake has keeps its rows, whatever became of its file.
async fn get_host(cx: &Context, job: &CaptureJob, host: &HostJob, workplace: &Workplace) -> Result<Option<Host>> {
    let (tables, progress) = (lacking(&host.entry, &job.tables), workplace.progress.share(host.entry.size));
    let from_cache = async |entry: &HostEntry| {
        let (cache, entry, parts) = (workplace.cache.clone(), entry.clone(), job.parts());
        cx.compute(move || {
            Ok(cache.load(&entry).filter(|state| state.has(&parts)).map(|state| Host {
                entry,
                state,
                new_files: Vec::new(),
            }))
        })
        .await
    };
    if host.is_stored_as_it_is()
        && tables.is_empty()
        && let Some(host) = from_cache(&host.entry).await?
    {
        return Ok(Some(host));
    }
    let reading = Reading {
        capture_id: job.id.clone(),
        entry: host.entry.clone(),
        path: host.path.clone(),
        parts: job.parts(),
        reads_twice: tables.iter().any(|table| table.name == "events"),
        tables,
        batch_bytes: workplace.batch_bytes,
        sorts_lines: false,
        staging: workplace.staging.clone(),
        progress,
    };
    let read = async {
        // A file that was not among the inputs may have changed unseen, and its rows would then mix two versions.
        if !host.was_given {
            source::check_unchanged(&host.path, host.entry.size, &host.entry.version)?;
        }
        host::run_sorted(cx.runtime(), reading, host::graph).await
    };
    let reason = match read.await {
        Ok(host) => {
            let cache = workplace.cache.clone();
            return cx.compute(move || cache.store(&host.entry, &host.state).map(|()| Some(host))).await;
        }
        Err(Error::BadInput(reason)) => *reason,
        Err(error) => return Err(error),
    };
    let rejection = source::explain(&host.path, reason);
    let cause = format!("its capture cannot be redone without {} ({})", host.entry.address, rejection.reason.cause);
    if host.was_given {
        workplace.rejections.borrow_mut().push(rejection);
    }
    let Some(stored) = &host.stored else { return Ok(None) };
    let advice = "the lake keeps the capture as it was; put that file back, or ingest into a new lake";
    from_cache(stored).await?.map(Some).ok_or(Error::bad_input(cause, None, advice))
}

fn combine_stages(graph: &mut Graph, hosts: &Outlet<Arc<Host>>) -> (Outlet<Arc<CombinedOps>>, Outlet<Arc<Kernels>>) {
    let mut stage = graph.stage("combine_ops", "merges the hosts' ops");
    let states = stage.input(hosts);
    let merge = |ops: &mut CombinedOps, host: Arc<Host>| {
        ops.merge(&host.state);
        Ok(())
    };
    let ops = stage.returns(async move |cx| cx.fold(states, CombinedOps::default(), merge).await.map(Arc::new));

    let mut stage = graph.stage("combine_kernels", "merges the hosts' kernels");
    let states = stage.input(hosts);
    let merge = |kernels: &mut Kernels, host: Arc<Host>| {
        kernels.merge(&host.state.kernels);
        Ok(())
    };
    (ops, stage.returns(async move |cx| cx.fold(states, Kernels::default(), merge).await.map(Arc::new)))
}

fn capture_stage(graph: &mut Graph, job: Rc<CaptureJob>, hosts: &Outlet<Arc<Host>>) -> Outlet<Arc<Capture>> {
    let mut stage = graph.stage("capture", "gathers the hosts, intersects any steps, and judges the capture's quality");
    let mut arriving = stage.input(hosts);
    stage.returns(async move |cx| {
        let (mut hosts, mut doubts) = (Vec::new(), Vec::new());
        while let Some(host) = arriving.next().await {
            let missing = lacking(&host.entry, &job.tables)
                .into_iter()
                .filter(|table| !host.entry.tables.contains_key(table.name));
            let missing = missing.map(|table| {
                Kind::MissingRows.says(format!("its file can no longer be read, so {} lacks it", table.name))
            });
            let copy = host
                .entry
                .copy_of
                .iter()
                .map(|original| Kind::Copy.says(format!("capture {original} has a file with the same content")));
            doubts.extend(
                host.state.diagnostics().cloned().chain(missing).chain(copy).map(|doubt| (Some(hosts.len()), doubt)),
            );
            hosts.push(Host {
                entry: host.entry.clone(),
                state: host.state.summary(),
                new_files: host.new_files.clone(),
            });
        }
        let mut contents = HashMap::new();
        for (position, Host { entry, .. }) in
            hosts.iter().enumerate().filter(|(_, host)| host.state.survey.event_count > 0)
        {
            let first = *contents.entry(&entry.fingerprint).or_insert(position);
            let message = || format!("host {} has the same content, so totals count it twice", hosts[first].entry.host);
            doubts.extend((first != position).then(|| (Some(position), Kind::Copy.says(message()))));
        }
        let mut read = hosts.iter().map(|host| &host.entry.host_id).peekable();
        let damaged = job
            .hosts
            .iter()
            .filter(|host| read.next_if_eq(&&host.entry.host_id).is_none())
            .map(|host| &host.entry.address);
        let missing =
            |address| (None, Kind::MissingHost.says(format!("{address} was rejected, so totals lack that host")));
        doubts.extend(job.unreadable_files.iter().chain(damaged).map(missing));
        let (root, labels, parts, max_steps) = (job.root.clone(), job.labels.clone(), job.parts(), job.max_steps);
        cx.count_rows(1);
        cx.compute(move || Ok(Arc::new(Capture { labels, ..Capture::new(root, hosts, &parts, max_steps, doubts) })))
            .await
    })
}

fn overview_stage(
    graph: &mut Graph,
    capture: &Outlet<Arc<Capture>>,
    ops: &Outlet<Arc<CombinedOps>>,
) -> Outlet<Arc<Findings>> {
    let mut stage = graph.stage("overview", "sums the capture up, and says what to try");
    let (capture, ops) = (stage.input(capture), stage.input(ops));
    stage.returns(async |cx| {
        let (capture, ops) = (capture.only().await?, ops.only().await?);
        cx.compute(move || {
            let overview = Overview::new(&capture.states(), capture.alignment.as_ref(), &ops);
            let recommendations = recommend(&overview, &capture.states());
            Ok(Arc::new((overview, recommendations)))
        })
        .await
    })
}
