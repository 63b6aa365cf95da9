//! Matrices of 2, 4 or 8 bits that are quantized by row or in blocks, as in language models. One
//! packing, as small as the file, serves every product and lookup.

mod matrix;
mod product;

pub use matrix::BlockMatrix;
pub use product::Product;
