//! Makes cases from their recipes. Nothing here knows of a backend.

mod attention;
mod builder;
mod chain;
mod detection;
mod elementwise;
mod families;
mod fill;
mod fourier;
mod indexing;
mod known;
mod matrix;
mod movement;
mod quantization;
mod recurrent;
mod reduction;
mod sampler;
mod spatial;
#[cfg(test)]
mod tests;

use builder::CaseBuilder;
pub(crate) use chain::{lengthened, with_long_skip};
pub(crate) use families::CHAINS;
use families::Family;
use fastrand::Rng;
use fill::{Fill, Values};
pub(crate) use quantization::FAINTEST;
use sampler::Sampler;
pub(crate) use sampler::{Choice, LARGEST, Role};
use tenon::graph::{Graph, Layer, Op};
use tenon::{DataType, Tensor};

use crate::recipe::{Elements, Recipe};
use crate::{Arithmetic, Tolerance};

/// The choice that tells the cells of one family and data type apart.
pub(crate) const VARIANT: &str = "variant";
const KNOWN: &str = "known";
pub(crate) const CUSTOM: &str = "Custom";

/// A graph, and the way to make its inputs.
pub(crate) struct Case {
    /// With only the choices that matter.
    pub recipe: Recipe,
    /// All the choices that it made.
    pub choices: Vec<Choice>,
    pub graph: Graph,
    /// The outputs, if they do not come from the reference.
    pub answers: Option<Vec<Tensor>>,
    /// What holds instead of the layer's tolerance.
    pub tolerance: Option<Tolerance>,
    fills: Vec<Fill>,
    seed: u64,
    float16: bool,
}

/// One layer with its inputs and its answers.
#[derive(Clone)]
pub(crate) struct KnownAnswer {
    pub name: String,
    pub op: Op,
    /// Each with whether it is a constant.
    pub operands: Vec<(Tensor, bool)>,
    pub answers: Vec<Tensor>,
    pub tolerance: Option<Tolerance>,
}

/// One variant of one family in one data type.
pub(crate) struct Cell {
    pub plainest: Recipe,
    pub variant: String,
    /// How many cases it gets.
    pub cases: usize,
}

/// All the cases that there are.
pub(crate) struct Catalogue {
    worked: [(&'static str, Vec<KnownAnswer>); 2],
    /// What the backend declares, which decides the values that it is given.
    pub arithmetic: Arithmetic,
}

impl Catalogue {
    pub fn new(vendors: Vec<KnownAnswer>) -> Self {
        let worked = [(KNOWN, known::all()), (CUSTOM, vendors)];
        Self { worked, arithmetic: Arithmetic::default() }
    }

    pub fn family_names(&self) -> impl Iterator<Item = &'static str> {
        families::ALL.iter().map(|family| family.name).chain([KNOWN, CUSTOM])
    }

    /// The cells of the wanted families, in every data type that their layers' rules admit.
    pub fn cells(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Cell> {
        let cell = |family, elements, (index, variant): (usize, &String), cases| {
            let choices = Vec::from_iter((index > 0).then(|| (VARIANT.into(), index)));
            Cell {
                plainest: Recipe::new(family, elements, choices),
                variant: variant.clone(),
                cases,
            }
        };
        let mut cells = Vec::new();
        for family in families::ALL.iter().filter(|family| is_wanted(family.name)) {
            for elements in Elements::all().filter(|&elements| family.is_tried_in(elements)) {
                let cases =
                    if elements.is_common() { family.cases } else { (family.cases / 8).max(2) };
                let variants = family.variants.iter().enumerate();
                cells.extend(variants.map(|variant| cell(family.name, elements, variant, cases)));
            }
        }
        cells.retain(|cell| self.is_admitted(&cell.plainest));
        for (family, worked) in self.worked.iter().filter(|(family, _)| is_wanted(family)) {
            for (index, case) in worked.iter().enumerate() {
                let elements = Elements::of(case.answers[0].info());
                cells.push(cell(family, elements, (index, &case.name), 1));
            }
        }
        cells
    }

    fn is_admitted(&self, plainest: &Recipe) -> bool {
        // A chain's second layer may not repeat its first, as after a `Dequantize`.
        self.case(plainest).is_ok() || self.case(&plainest.with_choice("2.kind", 3)).is_ok()
    }

    /// The case that `recipe` names, or why there is none.
    pub fn case(&self, recipe: &Recipe) -> Result<Case, String> {
        self.build(recipe, Sampler::given(&recipe.choices))
    }

    /// A case of the cell of `recipe`, in which each other choice is drawn with this probability.
    pub fn random_case(&self, recipe: &Recipe, seed: u64, variety: f64) -> Result<Case, String> {
        let variant = vec![(VARIANT.into(), recipe.choice(VARIANT).unwrap_or(0))];
        self.build(recipe, Sampler::random(&variant, seed, variety))
    }

    fn build(&self, recipe: &Recipe, sampler: Sampler) -> Result<Case, String> {
        if let Some((_, all)) = self.worked.iter().find(|(name, _)| *name == recipe.family) {
            let worked = all.get(recipe.choice(VARIANT).unwrap_or(0));
            return worked.ok_or("there is no such case")?.case(recipe);
        }
        let family = families::ALL.iter().find(|family| family.name == recipe.family);
        let generate = family.ok_or("there is no such family of cases")?.generate;
        let mut s = CaseBuilder::new(sampler, recipe.elements, self.arithmetic);
        let outputs = generate(&mut s).map_err(|error| error.to_string())?;
        Ok(Case {
            recipe: Recipe { choices: s.sampler.telling_choices(), ..recipe.clone() },
            choices: s.sampler.made,
            graph: s.builder.finish(&outputs).map_err(|error| error.to_string())?,
            answers: None,
            tolerance: None,
            fills: s.fills,
            seed: s.data.u64(..),
            float16: self.arithmetic.float16,
        })
    }
}

impl Family {
    fn is_tried_in(&self, elements: Elements) -> bool {
        let others = [Elements::plain(DataType::Float16), Elements::quantized(DataType::Int16)];
        self.name != families::CHAINS || elements.is_common() || others.contains(&elements)
    }
}

impl KnownAnswer {
    pub fn case(&self, recipe: &Recipe) -> Result<Case, String> {
        let mut s =
            CaseBuilder::new(Sampler::given(&Vec::new()), recipe.elements, Arithmetic::default());
        let mut build = || {
            let mut inputs = Vec::new();
            for (index, (tensor, is_constant)) in self.operands.iter().enumerate() {
                let (name, builder) = (format!("operand{index}"), &mut s.builder);
                inputs.push(match is_constant {
                    true => builder.shared_constant(
                        name,
                        tensor.info().clone(),
                        tensor.clone().into(),
                    )?,
                    false => builder.input(name, tensor.info().clone())?,
                });
                s.fills.extend((!is_constant).then(|| Values::Given(tensor.clone()).into()));
            }
            let infos = self.answers.iter().map(|answer| answer.info().clone()).collect();
            let outputs = s.builder.add_declared(self.op.clone(), &inputs, infos)?;
            s.builder.clone().finish(&outputs)
        };
        Ok(Case {
            recipe: recipe.clone(),
            choices: Vec::new(),
            graph: build().map_err(|error| error.to_string())?,
            answers: Some(self.answers.clone()),
            tolerance: self.tolerance,
            fills: s.fills,
            seed: 0,
            float16: false,
        })
    }
}

impl Case {
    /// One of the case's many sets of inputs.
    pub fn inputs(&self, set: u64) -> Vec<Tensor> {
        let mut rng = Rng::with_seed(self.seed ^ set.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let ports = self.graph.inputs().iter().zip(&self.fills);
        ports.map(|(&id, fill)| fill.tensor(self.graph.info(id), &mut rng, self.float16)).collect()
    }

    /// The choices that are sizes.
    pub fn axes(&self) -> impl Iterator<Item = &Choice> {
        self.choices.iter().filter(|choice| choice.role != Role::Other)
    }

    /// About how many multiplications it takes as long to make, compute and judge the case.
    pub fn cost(&self) -> u64 {
        const PER_ELEMENT: u64 = 16;
        let elements = self.graph.operands().iter().map(|it| it.info.element_count() as u64);
        PER_ELEMENT * elements.sum::<u64>() + self.work()
    }

    /// How many operations its layers take.
    pub fn work(&self) -> u64 {
        self.graph.layers().iter().map(|layer| self.graph.work_of(layer)).sum()
    }

    /// The bytes of all its tensors.
    pub fn bytes(&self) -> usize {
        self.graph.operands().iter().map(|operand| operand.info.byte_size()).sum()
    }

    /// The bytes of its inputs and outputs.
    pub fn port_bytes(&self) -> usize {
        let ports = self.graph.inputs().iter().chain(self.graph.outputs());
        ports.map(|&id| self.graph.info(id).byte_size()).sum()
    }

    /// A line for each layer, and under it one for each of its tensors.
    pub fn describe(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for layer in self.graph.layers() {
            lines.push(describe(&layer.op));
            let tensors = layer.inputs.iter().map(|id| ("reads", id));
            for (verb, &id) in tensors.chain(layer.outputs.iter().map(|id| ("writes", id))) {
                let operand = self.graph.operand(id);
                let constant = if operand.constant.is_some() { "constant " } else { "" };
                lines.push(format!("  {verb} {constant}`{}` {}", operand.name, operand.info));
            }
        }
        lines
    }
}

/// Whether the host may do the layer's work itself, by giving its tensors one memory.
pub(crate) fn is_view(layer: &Layer) -> bool {
    matches!(layer.op, Op::Reshape(_) | Op::Concat(_) | Op::Split(_))
}

/// The kind, and the attributes that are not at their defaults.
fn describe(op: &Op) -> String {
    use tenon::graph::schema::Value;
    let mut text = op.name().to_string();
    let set = op.attributes();
    for schema in op.schema().attributes {
        let value = set.iter().find(|attribute| attribute.key == schema.key);
        let value = value.map(|attribute| attribute.value.clone());
        let shown =
            match (value.or_else(|| schema.choices.map(|_| (schema.default)())), schema.choices) {
                (None, _) => continue,
                (Some(Value::Ints(code)), Some(choices)) => {
                    let choice =
                        choices.values.iter().find(|choice| code[..] == [i64::from(choice.code)]);
                    choice.map_or("", |choice| choice.name).into()
                }
                (Some(Value::Ints(ints)), None) => format!("{ints:?}"),
                (Some(Value::Floats(floats)), _) => format!("{floats:?}"),
                (Some(Value::Bytes(bytes)), _) => format!("{:?}", String::from_utf8_lossy(&bytes)),
            };
        text += &format!(" {}={shown}", schema.name);
    }
    text
}
