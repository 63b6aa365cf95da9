//! Parses the values of flags. An error here is a usage error, with exit status 2.

use std::path::PathBuf;
use std::time::Duration;

use tenon::Settings;

#[derive(Clone)]
pub struct ShapeArgument {
    pub name: Option<String>,
    pub sizes: Vec<usize>,
}

pub fn archive_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(text);
    match path.extension() {
        Some(other) if !other.eq_ignore_ascii_case("npz") => {
            Err("the outputs are written as a NumPy archive, so the name should end in .npz")
        }
        _ => Ok(path),
    }
}

pub fn shape(text: &str) -> Result<ShapeArgument, String> {
    let (name, sizes) = text.rsplit_once('=').map_or((None, text), |(a, b)| (Some(a.into()), b));
    let size = |word: &str| word.trim().parse().map_err(|_| format!("`{word}` is not a size"));
    let sizes = sizes.split_terminator([',', 'x']).map(size).collect::<Result<_, _>>()?;
    Ok(ShapeArgument { name, sizes })
}

pub fn number(text: &str) -> Result<f64, &'static str> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite()).ok_or("expected a number")
}

pub fn not_negative(text: &str) -> Result<f64, &'static str> {
    Some(number(text)?).filter(|&value| value >= 0.0).ok_or("it must not be negative")
}

pub fn positive(text: &str) -> Result<f64, &'static str> {
    Some(number(text)?).filter(|&value| value > 0.0).ok_or("it must be above zero")
}

pub fn deviation(text: &str) -> Result<f64, &'static str> {
    Some(number(text)?).filter(|&value| value >= 1.0).ok_or(
        "it must be at least 1, since pixels run from 0 to 255; \
         multiply a mean and deviation meant for 0 to 1 by 255",
    )
}

pub fn seconds_or_zero(text: &str) -> Result<Duration, &'static str> {
    // Cap at about thirty years, so that adding the duration to an `Instant` cannot overflow.
    Ok(Duration::from_secs_f64(not_negative(text)?.min(1e9)))
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = seconds_or_zero(text).ok().filter(|time| !time.is_zero());
    time.ok_or("expected a number of seconds above 0")
}

/// A parser that checks a value against the setting `name`, and keeps it as text.
pub fn setting(name: &'static str) -> impl Fn(&str) -> tenon::Result<String> + Clone + Send + Sync {
    move |text| Settings::new().set(name, text).map(|_| text.into())
}

pub fn option(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| key.contains('.'));
    let (key, value) = pair.ok_or("expected BACKEND.KEY=VALUE, such as CpuAcc.isa=avx2")?;
    Ok((key.into(), value.into()))
}
