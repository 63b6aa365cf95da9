//! What the command line may say.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, Parser, Subcommand};
use tenon::{Pass, Recovery, Selector};

use crate::saved::CompareArguments;

/// Runs TFLite and ONNX models on backends that are plugins.
#[derive(Parser)]
#[command(name = "tenon", version)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Log more to standard error; repeat for still more
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 100)]
    pub verbose: u8,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the backends, the folders searched and everything skipped
    Backends(BackendsArguments),
    /// Show a model's inputs, outputs, layers and sizes
    Inspect(InspectArguments),
    /// Show which backend gets which layers, and why the others refused
    Plan(PlanArguments),
    /// Run a model once
    Run(RunArguments),
    /// Time whole inferences
    Bench(BenchArguments),
    /// Compile a model ahead of time, for use with --compiled
    Compile(CompileArguments),
    /// Time placements on this machine, and save the best for --tuned
    Tune(crate::commands::tune::TuneArguments),
    /// Find the first layer at which a backend leaves CpuRef
    Diff(crate::commands::diff::DiffArguments),
    /// Hold a plugin against CpuRef: the conformance suite
    Check(crate::commands::check::CheckArguments),
    /// The child process of `check`
    #[command(hide = true)]
    CheckWorker(crate::commands::check::WorkerArguments),
    /// Write a small working backend, to build your own from
    New(crate::commands::new::NewArguments),
    /// Print a shell's completion script
    Completions(crate::commands::completions::CompletionsArguments),
}

#[derive(Args)]
pub struct BackendsArguments {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub runtime: RuntimeArguments,
}

#[derive(Args)]
pub struct InspectArguments {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub inputs: InputArguments,
}

#[derive(Args)]
pub struct PlanArguments {
    /// Print JSON, with an entry for each layer
    #[arg(long)]
    pub json: bool,
    /// Print a Graphviz graph, coloured by backend
    #[arg(long, conflicts_with = "json")]
    pub dot: bool,
    #[command(flatten)]
    pub session: SessionArguments,
}

#[derive(Args)]
pub struct RunArguments {
    /// Write every output to this archive
    #[arg(short, long, value_name = "OUT.npz", value_parser = archive_path)]
    pub output: Option<PathBuf>,
    /// Write an output as text, or print it if FILE is -; unnamed files take the outputs in order
    #[arg(long, value_name = "[NAME=]FILE")]
    pub output_text: Vec<PathBuf>,
    /// Write quantized outputs as float32, not as their stored integers
    #[arg(long)]
    pub dequantize: bool,
    /// Print the top classes, named by this file's lines
    #[arg(long, value_name = "FILE")]
    pub labels: Option<PathBuf>,
    /// How many classes to print
    #[arg(long, value_name = "N", default_value = "5", requires = "labels")]
    pub top: NonZeroUsize,
    /// Also show where the layers ran
    #[arg(long)]
    pub placement: bool,
    #[command(flatten)]
    pub session: SessionArguments,
    #[command(flatten)]
    pub compare: CompareArguments,
}

#[derive(Args)]
pub struct BenchArguments {
    /// How many inferences to time
    #[arg(long, value_name = "N", default_value = "100")]
    pub iterations: NonZeroUsize,
    /// How many untimed inferences follow the first
    #[arg(long, value_name = "N", default_value = "3")]
    pub warmup: usize,
    /// Fail if the median is above this many milliseconds
    #[arg(long, value_name = "MS", value_parser = limit)]
    pub limit_ms: Option<f64>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub session: SessionArguments,
}

#[derive(Args)]
pub struct CompileArguments {
    /// The file to write
    #[arg(short, long, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub inputs: InputArguments,
    #[command(flatten)]
    pub runtime: RuntimeArguments,
    #[command(flatten)]
    pub steering: SteeringArguments,
}

/// What the commands that load a network share.
#[derive(Args)]
pub struct SessionArguments {
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub inputs: InputArguments,
    #[command(flatten)]
    pub runtime: RuntimeArguments,
    /// Load what `tenon compile` wrote, instead of placing and compiling
    #[arg(long, value_name = "FILE", conflicts_with = "tuned")]
    pub compiled: Option<PathBuf>,
    #[command(flatten)]
    pub steering: SteeringArguments,
    #[command(flatten)]
    pub probes: ProbeArguments,
}

#[derive(Args)]
pub struct ModelArguments {
    /// A TFLite or ONNX file
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// Use this signature of a TFLite model, not its first subgraph
    #[arg(long, value_name = "NAME")]
    pub signature: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputArguments {
    /// A .npy, .npz, text, PNG, JPEG or BMP file; unnamed files bind in the model's order
    #[arg(short = 'i', long = "input", value_name = "[NAME=]FILE")]
    pub files: Vec<PathBuf>,
    /// The shape of an input that the model leaves open
    #[arg(long = "shape", value_name = "[NAME=]1,2,3", value_parser = shape)]
    pub shapes: Vec<ShapeArgument>,
    /// Take text for a quantized input as real values, not as its stored integers
    #[arg(long)]
    pub quantize: bool,
    /// Subtract this from a picture's pixels (0 to 255): one value, or R,G,B
    #[arg(long, value_name = "X", value_delimiter = ',', value_parser = mean)]
    pub mean: Vec<f64>,
    /// Then divide them by this: one value, or R,G,B
    #[arg(long, value_name = "X", value_delimiter = ',', value_parser = deviation)]
    pub std: Vec<f64>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Backends")]
pub struct RuntimeArguments {
    /// Search this folder for plugins first
    #[arg(long = "backend-path", value_name = "DIR")]
    pub backend_paths: Vec<PathBuf>,
    /// Also load plugins from files and folders that anyone may write
    #[arg(long)]
    pub allow_world_writable: bool,
    /// Set an option that `tenon backends` lists
    #[arg(long = "option", value_name = "BACKEND.KEY=VALUE", value_parser = option)]
    pub options: Vec<(String, String)>,
    /// How many threads compute [default: as many as the process may use]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Keep what backends compile in this folder
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,
    /// Keep each plugin, and CpuAcc, in a child process, and survive its crash or hang
    #[arg(long)]
    pub isolate: bool,
    /// How long a call into an isolated backend may take [default: 60, and 10 to open or unload]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub isolate_timeout: Option<Duration>,
    /// What to do when a backend crashes, hangs or loses its device
    #[arg(long, value_name = "fall-back|fail|restart:N", default_value_t)]
    pub recovery: Recovery,
    /// The program that isolated backends live in [default: this one]
    #[arg(long, value_name = "PROGRAM")]
    pub helper: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "Placement")]
pub struct SteeringArguments {
    /// Use only these backends, in this order of preference
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub backends: Vec<String>,
    /// Place layers as `tenon tune` found best
    #[arg(long, value_name = "FILE")]
    pub tuned: Option<PathBuf>,
    /// Put layers on a backend; PATTERN is a name with * and ?, or kind:KIND
    #[arg(long, value_name = "PATTERN=BACKEND", value_parser = rule)]
    pub pin: Vec<(Selector, String)>,
    /// Keep layers off a backend
    #[arg(long, value_name = "PATTERN=BACKEND", value_parser = rule)]
    pub forbid: Vec<(Selector, String)>,
    /// Move subgraphs of fewer layers on to the next backend
    #[arg(long, value_name = "N")]
    pub min_subgraph: Option<usize>,
    /// Fail rather than fall back to another backend
    #[arg(long)]
    pub strict: bool,
    /// Switch a simplification off
    #[arg(long = "disable-pass", value_name = "NAME|all", value_delimiter = ',', value_parser = passes)]
    pub disabled_passes: Vec<Passes>,
}

#[derive(Args)]
#[command(next_help_heading = "Looking inside")]
pub struct ProbeArguments {
    /// Time each layer of one run: print tables, and write a trace that Perfetto opens
    #[arg(long, value_name = "TRACE.json")]
    pub profile: Option<PathBuf>,
    /// Write every intermediate tensor of one run to this folder, as .npy
    #[arg(long, value_name = "DIR")]
    pub dump: Option<PathBuf>,
}

#[derive(Clone)]
pub struct ShapeArgument {
    pub name: Option<String>,
    pub sizes: Vec<usize>,
}

#[derive(Clone)]
pub struct Passes(pub Vec<Pass>);

fn archive_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    match path.extension() {
        Some(other) if !other.eq_ignore_ascii_case("npz") => {
            Err("the outputs are written as a NumPy archive, so the name should end in .npz")
        }
        _ => Ok(path),
    }
}

fn shape(text: &str) -> Result<ShapeArgument, String> {
    let (name, sizes) = text.rsplit_once('=').map_or((None, text), |(a, b)| (Some(a.into()), b));
    let size = |word: &str| word.trim().parse().map_err(|_| format!("`{word}` is not a size"));
    let sizes = sizes.split_terminator([',', 'x']).map(size).collect::<Result<_, _>>()?;
    Ok(ShapeArgument { name, sizes })
}

fn mean(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite()).ok_or("expected a number")
}

fn deviation(text: &str) -> Result<f64, &'static str> {
    Some(mean(text)?).filter(|&value| value >= 1.0).ok_or(
        "it must be at least 1, since pixels run from 0 to 255; \
         multiply a mean and deviation meant for 0 to 1 by 255",
    )
}

fn limit(text: &str) -> Result<f64, &'static str> {
    Some(mean(text)?).filter(|&value| value > 0.0).ok_or("it must be above zero")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text.trim().parse().ok().and_then(|count| Duration::try_from_secs_f64(count).ok());
    time.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0")
}

pub fn option(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| key.contains('.'));
    let (key, value) = pair.ok_or("expected BACKEND.KEY=VALUE, such as CpuAcc.isa=avx2")?;
    Ok((key.into(), value.into()))
}

fn rule(text: &str) -> Result<(Selector, String), &'static str> {
    let (pattern, backend) =
        text.rsplit_once('=').ok_or("expected PATTERN=BACKEND, such as kind:Softmax=CpuRef")?;
    let selector = match pattern.strip_prefix("kind:") {
        Some(kind) => Selector::Kind(kind.into()),
        None => Selector::Name(pattern.into()),
    };
    Ok((selector, backend.into()))
}

fn passes(text: &str) -> Result<Passes, String> {
    Ok(Passes(if text == "all" { Pass::ALL.into() } else { vec![text.parse()?] }))
}
