//! A fixed set of threads for heavy work.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tokio::sync::oneshot;

use super::stop;
use crate::error::{Error, Result};

type Job = Box<dyn FnOnce() + Send>;

pub struct Pool {
    jobs: crossbeam_channel::Sender<Job>,
}

impl Pool {
    /// The threads end when the pool is dropped. Nothing waits for them, so that Ctrl-C is answered at once.
    pub fn new(threads: usize) -> Result<Self> {
        // The queue needs no bound of its own: each stage waits for its jobs.
        let (jobs, queue) = crossbeam_channel::unbounded::<Job>();
        for number in 0..threads {
            let queue = queue.clone();
            std::thread::Builder::new()
                .name(format!("xlake-{number}"))
                .spawn(stop::inheriting(move || queue.iter().for_each(|job| job())))
                .map_err(|error| Error::Failed(format!("cannot start {threads} threads: {error}; lower --threads")))?;
        }
        Ok(Self { jobs })
    }

    /// Queues the work at once. Dropping the future before a thread takes it cancels it.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> Result<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        // If either send fails, the other side is gone and `answer` says so.
        let _ = self.jobs.send(Box::new(move || {
            if !reply.is_closed() {
                let outcome = catch_unwind(AssertUnwindSafe(work));
                let _ = reply.send(outcome.unwrap_or_else(|_| Err(Error::bug("a stage panicked"))));
            }
        }));
        async move { answer.await.unwrap_or_else(|_| Err(Error::bug("the thread pool stopped"))) }
    }
}

/// Runs work that waits for a disk or a network, on a thread that is not the pool's.
pub async fn wait_for<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(stop::inheriting(work)).await.map_err(Error::bug)?
}
