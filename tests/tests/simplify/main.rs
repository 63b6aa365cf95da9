//! Each simplification fires, keeps results, and leaves its near-misses alone.

mod attention;
mod equal_forms;
mod exactness;
mod float16;
mod fusion;
mod layout;
mod net;
mod patterns;
mod quantized;
mod random;
mod rotary;
mod rounded;
mod selection;
mod storage;
mod tidying;
