//! The graph that turns the states of a capture's hosts into its tables.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::host::{self, Reading, only_if};
use super::plan::{CaptureJob, HostJob};
use super::progress::Progress;
use crate::error::{Error, Result};
use crate::flow::{Context, Graph, Input, Outlet, Rows, Runtime};
use crate::lake::{HostEntry, Staging, StateCache, Table, TableWriter, Written};
use crate::source::{self, Rejection};
use crate::stages::alignment::{Alignment, HostSteps, Method, align};
use crate::stages::combine::FrameworkOps;
use crate::stages::diagnostic::{Diagnostic, Kind};
use crate::stages::kernels::Kernels;
use crate::stages::state::HostState;
use crate::tables::{self, Capture, HostSummary, bookkeeping};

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
    pub ops: Option<Arc<FrameworkOps>>,
    pub tables: Vec<Written>,
}

struct Host {
    entry: HostEntry,
    state: Arc<HostState>,
    events: Option<Option<Written>>,
    lacks_events: bool,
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
    let (ops, kernels) = combine_stages(&mut graph, &hosts);
    let capture = capture_stage(&mut graph, job.clone(), &hosts);

    let mut writers = Writers { graph: &mut graph, job: &job, staging: &workplace.staging, outlets: Vec::new() };
    writers.add("captures", &capture, bookkeeping::captures);
    writers.add("sources", &capture, bookkeeping::sources);
    writers.add("hosts", &capture, bookkeeping::hosts);
    writers.add("devices", &capture, bookkeeping::devices);
    writers.add("labels", &capture, bookkeeping::labels);
    writers.add("diagnostics", &capture, bookkeeping::diagnostics);
    writers.add("op_metrics", &hosts, |writer, id, host| {
        tables::ops::op_metrics(writer, id, &host.entry, host.state.op_rows())
    });
    writers.add("hlo_stats", &hosts, |writer, id, host| {
        tables::ops::hlo_stats(writer, id, &host.entry, host.state.op_rows())
    });
    writers.add("framework_op_stats", &ops, tables::ops::framework_op_stats);
    writers.add("kernel_stats", &kernels, tables::ops::kernel_stats);
    writers.add("steps", &capture, tables::steps::steps);
    writers.add("device_steps", &capture, tables::steps::device_steps);
    let written = writers.outlets;

    let mut stage = graph.stage("commit", "hands the finished files to the lake, which makes them live together");
    let written: Vec<_> = written.iter().map(|outlet| stage.input(outlet)).collect();
    let (capture, ops) = (stage.input(&capture), job.writes("framework_op_stats").then(|| stage.input(&ops)));
    let output = stage.returns(async |_| {
        let tables: Vec<_> = stream::iter(written).then(Input::only).try_collect().await?;
        Ok(CaptureOutput {
            capture: capture.only().await?,
            ops: only_if(ops).await?,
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
        fill: fn(&mut TableWriter, &str, &M) -> Result<()>,
    ) {
        if !self.job.writes(name) {
            return;
        }
        let (table, staging, id) = (Table::named(name), self.staging.clone(), Arc::<str>::from(&*self.job.id));
        let mut stage = self.graph.stage(format!("write_{name}"), format!("writes a row for {}", table.grain));
        let mut messages = stage.input(from);
        self.outlets.push(stage.returns(async move |cx| {
            let mut writer = TableWriter::new(table, staging);
            while let Some(message) = messages.next().await {
                let id = id.clone();
                writer = cx.compute(move || fill(&mut writer, &id, &message).map(|()| writer)).await?;
            }
            let written = cx.compute(|| writer.finish()).await?;
            cx.count_rows(written.as_ref().map_or(0, |written| written.rows as usize));
            Ok(written)
        }));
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
    let (parts, progress) = (job.parts(), workplace.progress.share(host.entry.size));
    let from_cache = async |entry: &HostEntry| {
        let (cache, key) = (workplace.cache.clone(), entry.clone());
        let state = cx.compute(move || Ok(cache.load(&key).filter(|state| state.has(parts)))).await?;
        let lacks_events = job.writes("events") && entry.events_version.is_none();
        Ok::<_, Error>(state.map(|state| Host {
            entry: entry.clone(),
            state: Arc::new(state),
            events: None,
            lacks_events,
        }))
    };
    let needs_events = job.writes("events") && host.lacks_events();
    if host.is_stored_as_it_is()
        && !needs_events
        && let Some(host) = from_cache(&host.entry).await?
    {
        return Ok(Some(host));
    }
    let reading = Reading {
        path: host.path.clone(),
        parts,
        events_key: needs_events.then(|| [&job.id, &host.entry.host, &host.entry.host_id].map(String::clone)),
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
        host::read(cx.runtime(), reading).await
    };
    let reason = match read.await {
        Ok((state, events)) => {
            let mut entry = host.entry.clone();
            entry.events_version =
                entry.events_version.filter(|_| !needs_events).or(needs_events.then(|| Table::named("events").version));
            let (cache, key, stored) = (workplace.cache.clone(), entry.clone(), state.clone());
            cx.compute(move || cache.store(&key, &stored)).await?;
            return Ok(Some(Host { entry, state, events: needs_events.then_some(events), lacks_events: false }));
        }
        Err(Error::BadInput(reason)) => *reason,
        Err(error) => return Err(error),
    };
    let rejection = source::explain(&host.path, reason);
    let cause = format!("{} ({})", host.entry.address, rejection.reason.cause);
    if host.was_given {
        workplace.rejections.borrow_mut().push(rejection);
    }
    let Some(stored) = &host.stored else { return Ok(None) };
    let advice = "the lake keeps the capture as it was; put that file back, or ingest into a new lake";
    from_cache(stored).await?.map(Some).ok_or(Error::bad_input(
        format!("its capture cannot be redone without {cause}"),
        None,
        advice,
    ))
}

fn combine_stages(graph: &mut Graph, hosts: &Outlet<Arc<Host>>) -> (Outlet<Arc<FrameworkOps>>, Outlet<Arc<Kernels>>) {
    let mut stage = graph.stage("combine_ops", "merges the hosts' ops into framework ops");
    let states = stage.input(hosts);
    let merge = |ops: &mut FrameworkOps, host: Arc<Host>| {
        ops.merge(host.state.op_rows());
        Ok(())
    };
    let ops = stage.returns(async move |cx| cx.fold(states, FrameworkOps::default(), merge).await.map(Arc::new));

    let mut stage = graph.stage("combine_kernels", "merges the hosts' kernels");
    let states = stage.input(hosts);
    let merge = |kernels: &mut Kernels, host: Arc<Host>| {
        host.state.kernels.iter().for_each(|rows| kernels.merge(rows));
        Ok(())
    };
    (ops, stage.returns(async move |cx| cx.fold(states, Kernels::default(), merge).await.map(Arc::new)))
}

fn capture_stage(graph: &mut Graph, job: Rc<CaptureJob>, hosts: &Outlet<Arc<Host>>) -> Outlet<Arc<Capture>> {
    let purpose = if job.parts().steps { "gathers the hosts, and intersects their steps" } else { "gathers the hosts" };
    let mut stage = graph.stage("capture", purpose);
    let hosts = stage.input(hosts);
    stage.returns(async move |cx| {
        let hosts = hosts.map(|host| summarise(&host)).collect().await;
        let mut capture = Capture {
            root: job.root.clone(),
            labels: job.labels.clone(),
            hosts,
            alignment: None,
            diagnostics: Vec::new(),
        };
        let (has_steps, max_steps) = (job.parts().steps, job.max_steps);
        cx.count_rows(1);
        cx.compute(move || {
            if has_steps {
                align_steps(&mut capture, max_steps);
            }
            Ok(Arc::new(capture))
        })
        .await
    })
}

fn summarise(host: &Host) -> HostSummary {
    let missing = || Kind::MissingEvents.says("its file can no longer be read, so its events are not in the lake");
    HostSummary {
        entry: host.entry.clone(),
        survey: host.state.survey.clone(),
        steps: host.state.steps.clone().unwrap_or_default(),
        diagnostics: host.state.diagnostics().cloned().chain(host.lacks_events.then(missing)).collect(),
        new_events: host.events.clone(),
    }
}

fn align_steps(capture: &mut Capture, max_steps: Option<usize>) {
    let steps_of = capture.hosts.iter().map(|host| HostSteps {
        steps: &host.steps,
        start_unix_ns: host.survey.start_unix_ns,
        has_device: host.survey.devices.iter().any(|device| device.event_count > 0),
    });
    let alignment = align(&steps_of.collect::<Vec<_>>(), max_steps);
    for host in &alignment.hosts_without_steps {
        capture.hosts[*host]
            .diagnostics
            .push(Kind::NoCommonStep.says("it has no steps while other hosts do, so no step is on every host"));
    }
    for host in &mut capture.hosts {
        let overlapping = host
            .steps
            .windows(2)
            .filter(|pair| pair[0].period_to(&pair[1]).is_some_and(|period| pair[0].duration / 2 > period));
        if 2 * overlapping.count() > host.steps.len() {
            let doubt =
                "most steps overlap the next by more than half, so their durations are not step times; see period_ps";
            host.diagnostics.push(Kind::OverlappingSteps.says(doubt));
        }
    }
    capture.diagnostics.extend(doubts(&alignment));
    capture.alignment = Some(alignment);
}

fn doubts(alignment: &Alignment) -> impl Iterator<Item = Diagnostic> {
    let no_steps = "no steps were found; mark them with StepTraceAnnotation in JAX, StepTrace in torch_xla, or Trace(step_num=..., _r=1) in TensorFlow";
    let by_position =
        "the hosts share neither step numbers nor a clock, so steps were paired by position, which may be wrong";
    let is_disjoint = alignment.status() == "no_common_step" && alignment.hosts_without_steps.is_empty();
    [
        alignment.method.is_none().then(|| Kind::NoSteps.says(no_steps)),
        is_disjoint.then(|| {
            Kind::NoCommonStep.says("every host has steps, but no step is on all of them; profile for longer")
        }),
        (alignment.method == Some(Method::Position) && alignment.common > 0)
            .then(|| Kind::AlignedByPosition.says(by_position)),
        (alignment.dropped > 0).then(|| {
            Kind::StepsDropped
                .says(format!("{} common steps lie past max_steps, and are not aligned", alignment.dropped))
        }),
    ]
    .into_iter()
    .flatten()
}
