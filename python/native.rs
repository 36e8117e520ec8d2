//! `xlake._native`: hands the engine's jobs and Arrow's arrays to Python. `_native.pyi` has the types.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, mpsc};
use std::time::Duration;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyCapsule;
use xlake::arrow_array::ffi_stream::FFI_ArrowArrayStream;
use xlake::arrow_array::{RecordBatch, RecordBatchIterator};
use xlake::arrow_schema::SchemaRef;
use xlake::bindings::{self, Input, Message, Resources};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

pyo3::import_exception!(xlake, Error);
pyo3::import_exception!(xlake, UsageError);

fn raise(error: bindings::Error) -> PyErr {
    match error {
        bindings::Error::Usage(message) => UsageError::new_err(message),
        error => Error::new_err(error.to_string()),
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A schema and perhaps rows, which any Arrow library takes without a copy.
#[pyclass(frozen)]
struct Arrow(SchemaRef, Option<RecordBatch>);

#[pymethods]
impl Arrow {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        &self,
        py: Python<'py>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // The protocol lets a producer keep its own schema.
        drop(requested_schema);
        let batches = RecordBatchIterator::new(self.1.clone().map(Ok), self.0.clone());
        PyCapsule::new_with_value(py, FFI_ArrowArrayStream::new(Box::new(batches)), c"arrow_array_stream")
    }
}

#[pyclass(frozen)]
struct Reply(mpsc::Sender<Vec<String>>);

#[pymethods]
impl Reply {
    fn __call__(&self, answers: Vec<String>) {
        // If the job has ended, its next message says why.
        let _ = self.0.send(answers);
    }
}

/// An iterator of messages, each a tuple that starts with its kind.
#[pyclass(frozen)]
struct Job(Mutex<bindings::Job<Message>>);

impl Job {
    fn of(started: Result<bindings::Job<Message>, bindings::Error>) -> PyResult<Self> {
        started.map(|job| Self(job.into())).map_err(raise)
    }
}

#[pymethods]
impl Job {
    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python) -> PyResult<Option<Py<PyAny>>> {
        let message = loop {
            py.check_signals()?;
            if let Some(message) = py.detach(|| locked(&self.0).next_within(Duration::from_millis(50))) {
                break message.map_err(raise)?;
            }
        };
        let as_tuple = |message| match message {
            Message::Log(level, text) => ("log", level, text).into_py_any(py),
            Message::Rejected(path, why) => ("rejected", path, why).into_py_any(py),
            Message::Rows(table, batch) => ("rows", table, Arrow(batch.schema(), Some(batch))).into_py_any(py),
            Message::Tasks(purpose, tasks, reply) => ("tasks", purpose, tasks, Reply(reply)).into_py_any(py),
            Message::Answer(text) => ("answer", text).into_py_any(py),
        };
        message.map(as_tuple).transpose()
    }

    /// Stops the work, and waits until it has left things in order.
    fn close(&self, py: Python) {
        py.detach(|| locked(&self.0).close());
    }
}

#[pyfunction]
fn command(arguments: Vec<OsString>, has_cluster: bool) -> PyResult<Job> {
    Job::of(bindings::command(arguments, has_cluster))
}

#[pyfunction]
fn perform(task: String, resources: Resources) -> PyResult<Job> {
    Job::of(bindings::perform(task, resources))
}

#[derive(FromPyObject)]
enum Source {
    Bytes(PyBackedBytes),
    Paths(Vec<PathBuf>),
}

#[pyfunction]
fn read(source: Source, pipeline: &str, tables: Vec<String>, only_plans: bool, resources: Resources) -> PyResult<Job> {
    let input = match source {
        Source::Bytes(bytes) => Input::Bytes(Box::new(bytes)),
        Source::Paths(paths) => Input::Paths(paths),
    };
    Job::of(bindings::read(input, pipeline, &tables, only_plans, resources))
}

#[pyfunction]
fn read_pieces(pieces: Vec<String>, table: String, resources: Resources) -> PyResult<Job> {
    Job::of(bindings::read(Input::Pieces(pieces), "all", &[table], false, resources))
}

#[pyfunction]
fn schema(table: &str) -> PyResult<Arrow> {
    bindings::schema(table).map(|schema| Arrow(schema, None)).map_err(raise)
}

#[pyfunction]
fn pipeline_tables(pipeline: &str) -> PyResult<Vec<&'static str>> {
    bindings::pipeline_tables(pipeline).map_err(raise)
}

#[pyfunction]
fn views(py: Python, lake: PathBuf) -> PyResult<String> {
    py.detach(|| bindings::views(&lake)).map_err(raise)
}

#[pyfunction]
fn contents(py: Python, lake: PathBuf) -> PyResult<Py<PyAny>> {
    let (address, tables) = py.detach(|| bindings::contents(&lake)).map_err(raise)?;
    let tables = tables.into_iter().map(|(name, (schema, files))| (name, Arrow(schema, None), files));
    (address.into_os_string(), Vec::from_iter(tables)).into_py_any(py)
}

#[pyfunction]
fn run_command_line(py: Python, interpreter: PathBuf, arguments: Vec<OsString>) -> u8 {
    py.detach(|| bindings::run_from_python(interpreter, arguments))
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        Arrow, Job, command, contents, perform, pipeline_tables, read, read_pieces, run_command_line, schema, views,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
