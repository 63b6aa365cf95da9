//! The flags that several commands share. Each command's own are in its module.

pub mod parse;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use tenon::Recovery;

use self::parse::{ShapeArgument, setting};
use crate::inputs::Preset;

/// What the commands that run a network as users would share.
#[derive(Args)]
pub struct SessionArguments {
    #[command(flatten)]
    pub load: LoadArguments,
    /// Place layers as `tenon tune` found best
    #[arg(long, value_name = "FILE", help_heading = "Placement")]
    pub tuned: Option<PathBuf>,
    /// Load what `tenon compile` wrote, instead of placing and compiling
    #[arg(long, value_name = "FILE", conflicts_with = "tuned", help_heading = "Placement")]
    pub compiled: Option<PathBuf>,
    /// Offer a compiled file's bytes to a backend even if they were compiled for other hardware
    #[arg(long, help_heading = "Placement")]
    pub ignore_fingerprints: bool,
    /// What to do when a backend crashes, hangs or loses its device
    #[arg(
        long,
        value_name = "fall-back|fail|restart:N",
        default_value_t,
        help_heading = "Backends"
    )]
    pub recovery: Recovery,
    #[command(flatten)]
    pub probes: ProbeArguments,
}

/// What the commands that give a model to backends share.
#[derive(Args)]
pub struct LoadArguments {
    #[command(flatten)]
    pub model: ModelArguments,
    #[command(flatten)]
    pub inputs: InputArguments,
    #[command(flatten)]
    pub runtime: RuntimeArguments,
    /// Keep what backends compile in this folder
    #[arg(long, value_name = "DIR")]
    pub cache: Option<PathBuf>,
    /// The most that the cache may hold [default: 1G]
    #[arg(long, value_name = "BYTES", value_parser = setting("cache-limit"))]
    pub cache_limit: Option<String>,
    #[command(flatten)]
    pub steering: SteeringArguments,
}

#[derive(Args)]
pub struct ModelArguments {
    /// A TFLite or ONNX file, or one from `tenon compile`
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// Use this signature of a TFLite model, not its first subgraph
    #[arg(long, value_name = "NAME")]
    pub signature: Option<String>,
    /// Change a limit on what the model may ask of the machine; a wrong name lists them
    #[arg(long = "limit", value_name = "NAME=VALUE", value_parser = setting("limit"))]
    pub limits: Vec<String>,
    /// Keep a copy of the model's files in memory, so that overwriting them is no error
    #[arg(long)]
    pub copy: bool,
    /// Map the model's files; overwriting one meanwhile can then give wrong answers or a crash
    #[arg(long)]
    pub mmap: bool,
    /// Keep a decoder's keys and values as state, for up to this many tokens
    #[arg(long, value_name = "TOKENS", value_parser = setting("kv-cache"))]
    pub kv_cache: Option<String>,
    /// Compute a decoder's logits for only this many of the last tokens
    #[arg(long, value_name = "N", value_parser = setting("logits-to-keep"))]
    pub logits_to_keep: Option<String>,
}

#[derive(Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputArguments {
    /// A .npy, .npz, text, PNG, JPEG or BMP file; unnamed files bind in the model's order
    #[arg(short = 'i', long = "input", value_name = "[NAME=]FILE")]
    pub files: Vec<PathBuf>,
    /// The shape of an input that the model leaves open, or a new one for a TFLite input
    #[arg(long = "shape", value_name = "[NAME=]1,2,3", value_parser = parse::shape)]
    pub shapes: Vec<ShapeArgument>,
    /// Take text for a quantized input as real values, not as its stored integers
    #[arg(long)]
    pub quantize: bool,
    /// What a picture's pixels become: raw (0 to 255), unit (0 to 1), signed (-1 to 1), imagenet or stored [default: what the model says]
    #[arg(long, value_name = "NAME", hide_possible_values = true, conflicts_with_all = ["mean", "std"])]
    pub scaling: Option<Preset>,
    /// Subtract this from a picture's pixels (0 to 255): one value, or R,G,B
    #[arg(long, value_name = "X", value_delimiter = ',', allow_negative_numbers = true, value_parser = parse::number)]
    pub mean: Vec<f64>,
    /// Then divide them by this: one value, or R,G,B
    #[arg(long, value_name = "X", value_delimiter = ',', value_parser = parse::deviation)]
    pub std: Vec<f64>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Backends")]
pub struct RuntimeArguments {
    /// Search this folder for plugins first
    #[arg(long = "backend-path", value_name = "DIR")]
    pub backend_paths: Vec<PathBuf>,
    /// Load this plugin, before those in any folder
    #[arg(long = "backend-file", value_name = "FILE")]
    pub backend_files: Vec<PathBuf>,
    /// Search only the folders that are given
    #[arg(long)]
    pub no_default_paths: bool,
    /// Also load plugins from files and folders that anyone may write
    #[arg(long)]
    pub allow_world_writable: bool,
    /// Set an option that `tenon backends` lists
    #[arg(long = "option", value_name = "BACKEND.KEY=VALUE", value_parser = parse::option)]
    pub options: Vec<(String, String)>,
    /// How many threads compute [default: as many as the process may use]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Keep each plugin and CpuAcc, or only these, in a child process, and survive its crash or hang
    #[arg(long, value_name = "A,B", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub isolate: Option<String>,
    /// How long an isolated backend may show no progress [default: 60, and 10 to open or unload]
    #[arg(long, value_name = "SECONDS", value_parser = setting("isolate-timeout"))]
    pub isolate_timeout: Option<String>,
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
    /// Put layers on a backend; PATTERN is a name with * and ?, or kind:KIND
    #[arg(long, value_name = "PATTERN=BACKEND", value_parser = setting("pin"))]
    pub pin: Vec<String>,
    /// Keep layers off a backend
    #[arg(long, value_name = "PATTERN=BACKEND", value_parser = setting("forbid"))]
    pub forbid: Vec<String>,
    /// Move subgraphs of fewer layers on to the next backend
    #[arg(long, value_name = "N")]
    pub min_subgraph: Option<usize>,
    /// Fail rather than fall back to another backend
    #[arg(long)]
    pub strict: bool,
    /// Switch a simplification off
    #[arg(long = "disable-pass", value_name = "NAME|all", value_delimiter = ',', value_parser = setting("disable-pass"))]
    pub disabled_passes: Vec<String>,
    /// Make the model's random operators repeatable
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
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
