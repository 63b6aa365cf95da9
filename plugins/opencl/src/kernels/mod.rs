//! The OpenCL C programs. Each has one kernel, to which a layer's sizes, functions and tail are
//! arguments. Only what an inner loop must know is compiled in, so there are few programs, and a
//! new shape seldom needs another.

use std::ffi::CStr;
use std::fmt::Write;
use std::hash::{DefaultHasher, Hash, Hasher};

/// The lanes of the kernels' vectors, as in `common.cl`.
pub const WIDTH: usize = 8;
/// The pixels or rows in one work-item's tile, as in `common.cl`.
pub const ROWS: usize = 4;
/// The most work-items in a group: a whole number of every GPU's warps or wavefronts.
pub const GROUP: usize = 64;

macro_rules! sources {
    ($($variant:ident = $name:literal: $($file:literal)+;)*) => {
        /// A kernel, and the files that it needs.
        #[derive(Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Source {
            $($variant,)*
        }

        impl Source {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static CStr {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            fn files(self) -> &'static [&'static str] {
                static COMMON: &str = include_str!("common.cl");
                match self {
                    $(Self::$variant => {
                        static FILES: &[&str] = &[COMMON, $(include_str!(concat!($file, ".cl")),)+];
                        FILES
                    })*
                }
            }
        }
    };
}

sources! {
    Convolve = c"convolve": "functions" "tail" "sums" "packed" "convolve";
    Copy = c"copy": "copy";
    Evaluate = c"evaluate": "integers" "evaluate";
    Gather = c"gather": "integers" "gather";
    GatherRows = c"gather_rows": "integers" "sums" "gather_rows";
    Gemv = c"gemv": "functions" "tail" "sums" "packed" "gemv";
    Map = c"map": "functions" "tail" "map";
    Mix = c"mix_values": "attention" "mix";
    Multiply = c"multiply": "functions" "tail" "sums" "multiply";
    MultiplyIntegers = c"multiply_integers": "multiply_integers";
    Normalize = c"normalize_layer": "lines" "normalize";
    Pad = c"pad": "pad";
    Reduce = c"reduce": "lines" "reduce";
    Resize = c"resize": "resize";
    Rotate = c"rotate_pairs": "rotate";
    Scan = c"scan": "lines" "integers" "scan";
    Score = c"score": "attention" "score";
    Slide = c"slide": "functions" "tail" "sums" "slide";
    Softmax = c"softmax": "lines" "softmax";
    Update = c"update": "integers" "update";
}

/// How a tensor's elements are stored on the device, numbered as in `common.cl`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    Float32,
    Float16,
    Int8,
    /// Booleans too.
    Uint8,
    Int16,
    Uint16,
    Int32,
    Uint32,
    Int64,
    /// Only for packed weights.
    Uint4,
    /// An optional operand that the layer lacks.
    Absent,
}

impl Format {
    /// The bytes of one element, or 0 if it has no address.
    pub fn size(self) -> usize {
        match self {
            Self::Uint4 | Self::Absent => 0,
            Self::Int8 | Self::Uint8 => 1,
            Self::Float16 | Self::Int16 | Self::Uint16 => 2,
            Self::Float32 | Self::Int32 | Self::Uint32 => 4,
            Self::Int64 => 8,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float32 | Self::Float16)
    }
}

/// One program: a source, and what is compiled into it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variant {
    pub source: Source,
    /// The format of the floats that the inner loop reads, if it is fixed.
    pub input: Option<Format>,
    /// The format of packed weights.
    pub weights: Option<Format>,
    /// The layer is quantized, and sums in integers.
    pub is_integer: bool,
    /// Products are computed in float16.
    pub has_half_products: bool,
    /// It has the functions that few models use, such as `sin` and `pow`, whose code is long.
    pub has_rare_functions: bool,
    pub has_tail: bool,
}

impl From<Source> for Variant {
    fn from(source: Source) -> Self {
        Self {
            source,
            input: None,
            weights: None,
            is_integer: false,
            has_half_products: false,
            has_rare_functions: false,
            has_tail: false,
        }
    }
}

impl Variant {
    /// The first lines of the program, which tell it from every other.
    pub fn header(self) -> String {
        let macros = [
            ("GROUP", Some(GROUP)),
            ("INPUT_FORMAT", self.input.map(|format| format as usize)),
            ("WEIGHT_FORMAT", self.weights.map(|format| format as usize)),
            ("INTEGER", Some(self.is_integer.into())),
            ("HALF_PRODUCTS", Some(self.has_half_products.into())),
            ("RARE_FUNCTIONS", Some(self.has_rare_functions.into())),
            ("HAS_TAIL", Some(self.has_tail.into())),
        ];
        let mut header = format!("// {}\n", self.source.name().to_string_lossy());
        for (name, value) in macros {
            value.inspect(|value| _ = writeln!(header, "#define {name} {value}"));
        }
        header
    }

    pub fn text(self) -> String {
        self.header() + &self.source.files().concat()
    }
}

/// Changes with the text of any kernel.
pub fn version() -> u64 {
    let mut hasher = DefaultHasher::new();
    Source::ALL.iter().for_each(|source| source.files().hash(&mut hasher));
    hasher.finish()
}
