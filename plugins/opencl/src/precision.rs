//! How much of float32's precision the user lets GpuCl give up.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Precision {
    Float32,
    /// Weights, and the tensors that follow from them, are stored as float16.
    Float16Storage,
    /// As above, and convolutions and GEMM also multiply in float16.
    Float16,
}

impl Precision {
    /// The option's values, in the order of the variants.
    pub const NAMES: &[&str] = &["float32", "float16-storage", "float16"];

    /// What the option's value comes to on a device.
    pub fn new(name: &str, device_computes_float16: bool) -> Self {
        match name {
            "float16" if device_computes_float16 => Self::Float16,
            "float16" | "float16-storage" => Self::Float16Storage,
            _ => Self::Float32,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub fn stores_float16(self) -> bool {
        self != Self::Float32
    }
}
