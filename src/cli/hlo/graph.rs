//! `xlake hlo graph`

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, ValueEnum};

use super::{Part, Profiles, finish};
use crate::cli::Common;
use crate::error::{Error, Result};
use crate::hlo::graph::{Scope, View};

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    profiles: Profiles,
    #[command(flatten)]
    part: Part,
    /// How many operands and users to follow from --op
    #[arg(long, value_name = "N", default_value_t = 3, requires = "op")]
    depth: usize,
    /// Whether to show the instructions inside fusions [default: closed, but open in a graphdef]
    #[arg(long, value_enum)]
    fusions: Option<Fusions>,
    /// What to write [default: by the output's suffix, and dot for standard output]
    #[arg(long, value_enum, ignore_case = true)]
    format: Option<Format>,
    /// Where to write, or `-` for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
    /// Leave out measured times, and so read no events
    #[arg(long)]
    no_times: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Fusions {
    Open,
    Closed,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// For Graphviz
    Dot,
    Svg,
    /// One page, to pan, zoom and search in
    Html,
    /// TensorFlow's GraphDef protobuf, for TensorBoard
    Graphdef,
}

fn format_of(output: &Path) -> Result<Format> {
    let name = output.to_string_lossy().to_lowercase();
    match name.trim_end_matches(".gz").rsplit('.').next().unwrap_or_default() {
        "-" | "dot" | "gv" => Ok(Format::Dot),
        "svg" => Ok(Format::Svg),
        "html" | "htm" => Ok(Format::Html),
        "pb" | "graphdef" => Ok(Format::Graphdef),
        _ => Err(Error::Usage(format!(
            "cannot tell a format from {}; end it in .dot, .svg, .html or .pb, or add --format",
            output.display()
        ))),
    }
}

pub fn run(arguments: Arguments, common: &Common) -> Result<ExitCode> {
    let Arguments { profiles, part, depth, fusions, output, .. } = &arguments;
    let format = arguments.format.map_or_else(|| format_of(output), Ok)?;
    if *output == *"-" && common.json {
        return Err(Error::Usage("--json and the graph both need standard output; name a file with -o".into()));
    }
    if *output == *"-" && format == Format::Graphdef && std::io::IsTerminal::is_terminal(&std::io::stdout()) {
        return Err(Error::Usage("a graphdef is not text; name a file with -o".into()));
    }
    let found = profiles.read(!arguments.no_times)?;
    let (entry, program, scope) = part.find(&found, profiles)?;
    let view = View {
        program: &program,
        name: entry.listed.full_name(),
        scope: if let Scope::Around { op, .. } = scope { Scope::Around { op, depth: *depth } } else { scope },
        opens_fusions: fusions.map_or(format == Format::Graphdef, |fusions| fusions == Fusions::Open),
        times: entry.times.iter().filter_map(|(name, time)| Some((program.position(name)?, *time))).collect(),
    };
    let file = match format {
        Format::Dot => found.write(output, false, [view.dot()]),
        Format::Svg => found.write(output, false, [view.svg()]),
        Format::Html => found.write(output, false, [view.html()]),
        Format::Graphdef => found.write(output, false, view.graphdef()),
    };
    finish(&found, &[file?], common)
}
