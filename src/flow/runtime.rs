//! What all the graphs of a run share: the pool, the budget, and each stage's metrics.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use futures::{Stream, StreamExt};
use serde::Serialize;

use super::memory::{Account, Budget};
use super::pool::Pool;
use super::{Input, Output};
use crate::error::{Error, Result};

#[derive(Clone)]
pub struct Runtime(Rc<Shared>);

struct Shared {
    threads: usize,
    pool: Pool,
    budget: Arc<Budget>,
    meters: RefCell<Vec<Arc<Meter>>>,
}

/// Stages of one name share a meter, so a report adds up all hosts and captures.
struct Meter {
    name: String,
    rows: AtomicU64,
    busy_ns: AtomicU64,
    account: Account,
}

#[derive(Debug, Serialize)]
pub struct StageReport {
    pub stage: String,
    pub rows: u64,
    pub busy_seconds: f64,
    pub peak_bytes: usize,
    pub spilled_bytes: usize,
}

impl Runtime {
    pub const LEAST_MEMORY_LIMIT: usize = 16 << 20;

    /// From what a user asked for, with the defaults for the rest.
    pub fn with(threads: Option<usize>, memory_limit: Option<usize>) -> Result<Self> {
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from).min(1024));
        match memory_limit.unwrap_or(2 << 30) {
            _ if !(1..=1024).contains(&threads) => Err(Error::Usage("threads must be from 1 to 1024".into())),
            ..Self::LEAST_MEMORY_LIMIT => Err(Error::Usage("the memory limit must be at least 16MiB".into())),
            memory_limit => Self::new(threads, memory_limit),
        }
    }

    /// Runs the work, and the stages of its graphs, on this thread.
    pub fn drive<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        let driver = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Error::bug)?;
        let outcome = driver.block_on(work);
        // A download that an error cut off is not waited for.
        driver.shutdown_background();
        Ok(outcome)
    }

    pub fn new(threads: usize, memory_limit: usize) -> Result<Self> {
        let (pool, budget) = (Pool::new(threads)?, Budget::new(memory_limit));
        Ok(Self(Rc::new(Shared { threads, pool, budget, meters: RefCell::default() })))
    }

    pub fn threads(&self) -> usize {
        self.0.threads
    }

    pub fn memory_limit(&self) -> usize {
        self.0.budget.limit()
    }

    pub fn context(&self, stage: &str) -> Context {
        let mut meters = self.0.meters.borrow_mut();
        let meter = meters.iter().find(|meter| meter.name == stage).cloned().unwrap_or_else(|| {
            let account = Account::new(self.0.budget.clone());
            let meter = Arc::new(Meter { name: stage.to_owned(), rows: 0.into(), busy_ns: 0.into(), account });
            meters.push(meter.clone());
            meter
        });
        Context { runtime: self.clone(), meter }
    }

    pub fn report(&self) -> Vec<StageReport> {
        let report = |meter: &Arc<Meter>| StageReport {
            stage: meter.name.clone(),
            rows: meter.rows.load(Relaxed),
            busy_seconds: meter.busy_ns.load(Relaxed) as f64 / 1e9,
            peak_bytes: meter.account.peak(),
            spilled_bytes: meter.account.spilled(),
        };
        self.0.meters.borrow().iter().map(report).collect()
    }
}

/// A running stage's handle on the runtime.
#[derive(Clone)]
pub struct Context {
    runtime: Runtime,
    meter: Arc<Meter>,
}

impl Context {
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub fn account(&self) -> Account {
        self.meter.account.clone()
    }

    pub fn count_rows(&self, rows: usize) {
        self.meter.rows.fetch_add(rows as u64, Relaxed);
    }

    /// Runs the work on the pool, and charges its time to this stage.
    pub fn compute<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let meter = self.meter.clone();
        self.runtime.0.pool.run(move || {
            let start = Instant::now();
            let outcome = work();
            meter.busy_ns.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
            outcome
        })
    }

    /// Runs independent pieces of work on every thread, and gives their results in order.
    pub fn compute_each<T, F>(&self, work: impl Stream<Item = F>) -> impl Stream<Item = Result<T>>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        // One more than there are threads, so that a thread finds its next job waiting.
        work.map(|work| self.compute(work)).buffered(self.runtime.threads() + 1)
    }

    /// Feeds every message to `step`, in order, on the pool.
    pub async fn fold<S, M>(
        &self,
        mut input: impl Stream<Item = M> + Unpin,
        mut state: S,
        step: fn(&mut S, M) -> Result<()>,
    ) -> Result<S>
    where
        S: Send + 'static,
        M: Rows + Send + 'static,
    {
        while let Some(message) = input.next().await {
            self.count_rows(message.rows());
            state = self.compute(move || step(&mut state, message).map(|()| state)).await?;
        }
        Ok(state)
    }

    /// Like [`Self::fold`], and sends on what each step returns.
    pub async fn scan<S, M, T>(
        &self,
        mut input: Input<M>,
        output: &Output<T>,
        mut state: S,
        step: fn(&mut S, M) -> Result<T>,
    ) -> Result<S>
    where
        S: Send + 'static,
        M: Rows + Send + 'static,
        T: Clone + Send + 'static,
    {
        while let Some(message) = input.next().await {
            self.count_rows(message.rows());
            let result;
            (state, result) = self.compute(move || step(&mut state, message).map(|result| (state, result))).await?;
            output.send(result).await;
        }
        Ok(state)
    }
}

/// How many rows a message counts as in a stage's metrics.
pub trait Rows {
    fn rows(&self) -> usize;
}

impl<T: Rows> Rows for Arc<T> {
    fn rows(&self) -> usize {
        T::rows(self)
    }
}
