//! Damage that leaves JSON well-formed, and so reaches the code that acts on it.

use fastrand::Rng;
use serde_json::{Value, json};

use super::library::split;

/// The kinds of a compiled file's constants and attributes.
const VARIANTS: [&str; 7] = ["model", "data", "blob", "omitted", "ints", "float_bits", "bytes"];
const WORDS: [&str; 5] = ["", "MockA", "MockB", "CpuRef", "Reshape"];

/// Changes one value within the JSON of a [`Library`](super::library::Library)'s input, if it has any.
pub fn mutate(input: &[u8], random: &mut Rng) -> Option<Vec<u8>> {
    let (first, content) = input.split_at_checked(1)?;
    let (json, data) = split(content);
    let mut root: Value = serde_json::from_slice(json).ok()?;
    let mut places = Vec::new();
    list(&root, String::new(), &mut places);
    let place = random.choice(&places)?;
    // A value from a like place, such as another layer's attributes, is the most likely to pass.
    let field = |place: &'_ str| {
        place.replace(|c: char| c.is_ascii_digit(), "").rsplit('/').take(2).collect::<String>()
    };
    let alike: Vec<_> = places.iter().filter(|other| field(other) == field(place)).collect();
    let other = root.pointer(random.choice(alike)?)?.clone();
    match root.pointer_mut(place)? {
        Value::Array(items) if !items.is_empty() && random.bool() => {
            let [one, another] = [(); 2].map(|()| random.usize(..items.len()));
            match random.u8(..3) {
                0 => drop(items.remove(one)),
                1 => items.insert(one, items[another].clone()),
                _ => items.swap(one, another),
            }
        }
        Value::Object(fields) if !fields.is_empty() && random.bool() => {
            let key = random.choice(fields.keys())?.clone();
            let value = fields.remove(&key)?;
            // An object of one field is a variant, which becomes another. Others lose the field.
            if fields.is_empty() {
                let variant = random.choice(VARIANTS)?;
                let size =
                    || Some(value["end"].as_u64()?.checked_sub(value["start"].as_u64()?)?.into());
                let size = size().filter(|_| variant == "omitted");
                fields.insert(variant.into(), size.unwrap_or(value));
            }
        }
        Value::String(text) if random.u8(..4) == 0 => *text = random.choice(WORDS)?.into(),
        // What may be absent is mostly a number, or a span of the data.
        value @ Value::Null if random.bool() => {
            *value = random.choice([json!(0), json!({"start": 0, "end": 4})])?;
        }
        Value::Bool(flag) => *flag = !*flag,
        Value::Number(number) if random.u8(..4) > 0 => {
            let old = number.as_u64().unwrap_or(0);
            let near = [old.wrapping_add(1), old.wrapping_sub(1), old.wrapping_mul(2)];
            let far = [random.u64(..64), 1 << random.u32(..64), u64::MAX >> random.u32(..64)];
            *number = random.choice([near, far].concat())?.into();
        }
        value => *value = if random.u8(..16) == 0 { Value::Null } else { other },
    }
    let end: &[u8] = if json.len() < content.len() { &[0] } else { &[] };
    Some([first, root.to_string().as_bytes(), end, data].concat())
}

/// Adds the pointer of `value`, and of everything within it.
fn list(value: &Value, place: String, places: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        list(item, format!("{place}/{index}"), places);
    }
    for (key, item) in value.as_object().into_iter().flatten() {
        list(item, format!("{place}/{key}"), places);
    }
    places.push(place);
}
