//! The process that runs a model, and the side that starts it and explains its failures.
//!
//! The request is a line of JSON on its standard input. Its messages are marked lines on its standard output, where
//! the runtime may print too, and the last is followed by its raw data. Both outputs are files without names.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::measure::{Measurement, Run, Stage, measure};
use super::request::Request;
use crate::error::{Error, Result};
use crate::file;
use crate::flow::stop;

const MARK: &[u8] = b"\nxlake-worker: ";
const COMPLAINTS_SHOWN: usize = 4;

#[derive(Serialize, Deserialize)]
enum Message {
    Entered(Stage),
    Usage(String),
    Failed(String),
    Done { measurement: Box<Measurement>, runs: usize, output_bytes: usize },
}

/// The worker's side. It does not return, since the runtime's threads are never stopped.
pub fn serve() -> ! {
    let send = |message: &Message, data: &[&[u8]]| -> io::Result<()> {
        let (mut stdout, line) = (io::stdout().lock(), [MARK, &serde_json::to_vec(message)?, b"\n"].concat());
        [&*line].iter().chain(data).try_for_each(|bytes| stdout.write_all(bytes))?;
        stdout.flush()
    };
    let mut line = String::new();
    let request = io::stdin().read_line(&mut line).and_then(|_| Ok(serde_json::from_str(&line)?));
    // The pipe closes however the command ends, so no worker outlives it.
    std::thread::spawn(|| std::process::exit(io::copy(&mut io::stdin(), &mut io::sink()).map_or(1, |_| 1)));
    let enter = |stage| drop(send(&Message::Entered(stage), &[]));
    let sent = match request.map_err(Error::bug).and_then(|request| measure(&request, &enter)) {
        Ok(mut measurement) => {
            let (runs, values) =
                (std::mem::take(&mut measurement.runs), std::mem::take(&mut measurement.output_values));
            let done = Message::Done { measurement: measurement.into(), runs: runs.len(), output_bytes: values.len() };
            send(&done, &[bytemuck::cast_slice(&runs), &values])
        }
        Err(Error::Usage(message)) => send(&Message::Usage(message), &[]),
        Err(error) => send(&Message::Failed(error.to_string()), &[]),
    };
    std::process::exit(sent.inspect_err(|error| eprintln!("ERROR: {error}")).map_or(1, |()| 0))
}

/// `command` must lead to [`serve`].
pub fn run(mut command: Command, request: &Request) -> Result<Measurement> {
    let unnamed =
        |_| Error::Usage("the paths of the model and the libraries must be valid Unicode; rename them".into());
    let line = serde_json::to_string(request).map_err(unnamed)? + "\n";
    let (stdout, stderr) = (file::temporary()?, file::temporary()?);
    let failure = |error| Error::Failed(format!("cannot run a process for the benchmark: {error}"));
    command.stdin(Stdio::piped());
    command.stdout(stdout.try_clone().map_err(failure)?).stderr(stderr.try_clone().map_err(failure)?);
    let mut child = command.spawn().map_err(failure)?;
    // If it cannot be written, the worker has died, and its status says more.
    let _ = child.stdin.as_mut().map(|stdin| stdin.write_all(line.as_bytes()));
    let status = loop {
        let status = child.try_wait().map_err(failure)?;
        // Also after its end, since Ctrl-C may reach the worker first.
        if let Err(interrupted) = stop::sleep(Duration::from_millis(20)) {
            let _ = child.kill().and_then(|()| child.wait());
            return Err(interrupted);
        } else if let Some(status) = status {
            break status;
        }
    };
    interpret(request, status, &read(stdout)?, &String::from_utf8_lossy(&read(stderr)?))
}

fn read(mut file: File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes).map_err(file::temporary_failure)
}

fn interpret(request: &Request, status: ExitStatus, mut output: &[u8], log: &str) -> Result<Measurement> {
    let (mut stage, mut cause) = (Stage::default(), None);
    while let Some(message) = next_message(&mut output) {
        match message {
            Message::Entered(next) => stage = next,
            Message::Usage(message) => return Err(Error::Usage(message)),
            Message::Failed(message) => cause = Some(message),
            Message::Done { mut measurement, runs, output_bytes } => {
                let Some((runs, rest)) = output.split_at_checked(runs * size_of::<Run>()) else { break };
                let Some(values) = rest.get(..output_bytes) else { break };
                (measurement.runs, measurement.output_values) = (bytemuck::pod_collect_to_vec(runs), values.into());
                // The runtime passes over options that it does not know, and only its log would show that.
                if !request.settings.use_xnnpack && log.contains("XNNPACK delegate for CPU") {
                    let library = request.library.display();
                    return Err(Error::Failed(format!("{library} does not let xlake turn XNNPACK off; upgrade xlake")));
                }
                return Ok(*measurement);
            }
        }
    }
    Err(Error::Failed(explain(request, stage, cause, status, log)))
}

fn next_message(output: &mut &[u8]) -> Option<Message> {
    let rest = &output[memchr::memmem::find(output, MARK)? + MARK.len()..];
    let end = memchr::memchr(b'\n', rest)?;
    *output = &rest[end + 1..];
    serde_json::from_slice(&rest[..end]).ok()
}

/// Without a cause, the worker crashed.
fn explain(request: &Request, stage: Stage, cause: Option<String>, status: ExitStatus, log: &str) -> String {
    let is_reshaped = !request.layers.shapes.is_empty();
    let (action, advice) = match stage {
        Stage::Compiling if request.settings.use_gpu => {
            ("compile", "check that this machine has a GPU, and its driver")
        }
        Stage::Starting => ("benchmark", "check the libraries"),
        Stage::Loading => ("load", "it is damaged or cut short, so copy the original again"),
        Stage::Allocating | Stage::Running if is_reshaped => ("run", "check that --input_layer_shape suits the model"),
        Stage::Compiling | Stage::Allocating => ("prepare", "it may be damaged, or need ops that this runtime lacks"),
        Stage::Running => ("run", "if its inputs must be in a range, give --input_layer_value_range"),
    };
    let cause = cause.unwrap_or(format!("LiteRT crashed ({status})"));
    let mut lines = vec![format!("cannot {action} {}: {cause}", request.model.display())];
    // xlake's own findings come with their advice.
    if cause.starts_with("LiteR") {
        lines[0] += &format!("; {advice}");
        let mut complaints: Vec<_> =
            log.lines().filter(|line| line.starts_with("ERROR") || is_last_words(line)).collect();
        complaints.dedup();
        lines.extend(complaints.iter().take(COMPLAINTS_SHOWN).map(|line| {
            format!("  LiteRT: {}", line.trim_start_matches("ERROR:").trim().chars().take(300).collect::<String>())
        }));
    }
    lines.join("\n")
}

/// What a process prints as it aborts.
fn is_last_words(line: &str) -> bool {
    ["Check failed", "terminate called", "what():", "memory allocation of"].iter().any(|words| line.contains(words))
}
