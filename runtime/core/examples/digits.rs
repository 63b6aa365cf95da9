//! Reads a digit with the bundled model. From the root of the repository:
//!
//! ```sh
//! cargo run --example digits --features tenon-runtime/ndarray tests/examples/digits.tflite
//! ```

use ndarray::{Array4, ArrayView2};
use tenon::{ArrayExt, Model, Runtime, TensorExt};

const PICTURE: [&[u8; 8]; 8] = [
    b"..####..",
    b"..#..##.",
    b".....#..",
    b"....##..",
    b"..#####.",
    b".####...",
    b"...##...",
    b"...#....",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: digits MODEL")?;
    let network = Runtime::new()?.load(Model::from_file(path)?)?;

    for port in network.inputs().iter().chain(network.outputs()) {
        println!("{}: {port}, quantization {:?}", port.name, port.quantization);
    }
    for layer in network.fallbacks() {
        println!("fell back to {}: {layer}", layer.backend);
    }

    let picture =
        Array4::from_shape_fn((1, 8, 8, 1), |(_, y, x, _)| f32::from(PICTURE[y][x] == b'#'));
    let outputs = network.run(&[picture.as_tensor()?])?;
    let scores: ArrayView2<f32> = outputs[0].as_array()?;
    let best = scores.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1));
    let (digit, score) = best.ok_or("the model gives no scores")?;
    println!("digit {digit}, score {score:.2}");
    Ok(())
}
