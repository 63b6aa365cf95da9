//! Decoders with a key-value cache, and what they must answer.

use tenon::{ImportOptions, LoadOptions, Model, Network, Runtime, Session, Tensor};

use crate::attending::{self, Export, VOCABULARY};
use crate::repeating;

pub const CAPACITY: usize = 200;
/// How many different texts there are.
pub const TEXTS: usize = 3;
const LAYERS: usize = 2;
/// What the repeating decoder multiplies a token by.
const GAIN: f32 = 3.0;

pub struct Decoder {
    pub network: Network,
    kind: Kind,
}

enum Kind {
    /// It answers with its whole cache, and a mock can run it.
    Repeating,
    /// A transformer, with the logits that `CpuRef` gives for each whole text in one run.
    Attending(Export, [Tensor; TEXTS]),
}

impl Decoder {
    pub fn repeating(runtime: &Runtime, backend: &str) -> Self {
        let network = load(runtime, repeating::model(LAYERS, CAPACITY), backend);
        Self { network, kind: Kind::Repeating }
    }

    pub fn attending(runtime: &Runtime, export: Export) -> Self {
        let mut options = ImportOptions::default();
        options.kv_cache = Some(CAPACITY);
        let model = Model::from_bytes(attending::decoder(export), &options).unwrap();
        let reference = load(runtime, model.clone(), "CpuRef");
        let logits = std::array::from_fn(|text| {
            let inputs = attending::feed(export, &[0], 0, CAPACITY, text);
            run(&mut reference.session(), &inputs).unwrap()
        });
        Self { network: load(runtime, model, "CpuAcc"), kind: Kind::Attending(export, logits) }
    }

    /// Feeds a text's next `count` tokens, and checks the answer.
    pub fn say(&self, session: &mut Session, text: usize, count: usize) -> tenon::Result<()> {
        let (start, answer) = (session.cache_length(), self.feed(session, text, count)?);
        let (found, end) = (answer.as_slice::<f32>()?, start + count);
        let is_right = match &self.kind {
            Kind::Repeating => {
                let rows = picks(end).map(|at| GAIN * token(text, at));
                rows.flat_map(|row| [row, -row]).eq(found.iter().copied())
            }
            Kind::Attending(_, logits) => {
                let expected =
                    &logits[text].as_slice::<f32>()?[start * VOCABULARY..end * VOCABULARY];
                found.len() == expected.len()
                    && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-3)
            }
        };
        assert!(is_right, "the answer to {start}..{end} of text {text} is wrong: {found:?}");
        assert_eq!(session.cache_length(), end);
        Ok(())
    }

    /// Like `say`, without the check.
    pub fn feed(&self, session: &mut Session, text: usize, count: usize) -> tenon::Result<Tensor> {
        let (start, end) = (session.cache_length(), session.cache_length() + count);
        let inputs = match self.kind {
            Kind::Repeating => {
                let tokens = Vec::from_iter((start..end).map(|at| token(text, at)));
                repeating::inputs(&tokens, &Vec::from_iter(picks(end).map(|at| at as i32))).into()
            }
            Kind::Attending(export, _) => attending::feed(export, &[0], start, end, text),
        };
        run(session, &inputs)
    }
}

fn load(runtime: &Runtime, model: Model, backend: &str) -> Network {
    runtime.load_with(model, &LoadOptions::new().backends([backend, "CpuRef"])).unwrap()
}

fn run(session: &mut Session, inputs: &[Tensor]) -> tenon::Result<Tensor> {
    Ok(session.run(&Vec::from_iter(inputs.iter().map(Tensor::view)))?.remove(0))
}

/// No two are the same.
fn token(text: usize, at: usize) -> f32 {
    (1 + text * CAPACITY + at) as f32
}

/// Every row of a cache of this length, in a list whose size does not depend on it.
fn picks(length: usize) -> impl Iterator<Item = usize> {
    (0..CAPACITY).map(move |at| at % length)
}
