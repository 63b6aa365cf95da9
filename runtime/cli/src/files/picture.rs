//! PNG, JPEG and BMP files.

use std::io::Cursor;

use anyhow::{Context, Result, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader};

/// More than a camera of 108 megapixels gives. Decoding and resizing cannot report a failed
/// allocation, and a small file can claim or hold any number.
pub const MAX_PIXELS: u64 = 1 << 27;

/// The format, if it is a picture of any.
pub fn format(content: &[u8]) -> Option<ImageFormat> {
    // Some formats' magic is only two letters, so also require that the content is not text.
    image::guess_format(content)
        .ok()
        .filter(|_| str::from_utf8(content).is_err() || content.contains(&0))
}

/// Decodes a picture, and turns it upright if its EXIF data asks for that.
pub fn decode(content: &[u8], format: ImageFormat) -> Result<DynamicImage> {
    let name = format!("{format:?}").to_uppercase();
    ensure!(format.reading_enabled(), "it is a picture in {name}; save it as PNG, JPEG or BMP");
    let damaged = || format!("the {name} picture is damaged, or of a kind that is not supported");
    let reader = ImageReader::with_format(Cursor::new(content), format);
    let mut decoder = reader.into_decoder().with_context(damaged)?;
    let (width, height) = decoder.dimensions();
    ensure!(
        u64::from(width) * u64::from(height) <= MAX_PIXELS,
        "its {width}×{height} pixels are more than {MAX_PIXELS}; scale it down"
    );
    ensure!(format != ImageFormat::Jpeg || jpeg_has_end(content), "the JPEG picture is cut short");
    let orientation = decoder.orientation().with_context(damaged)?;
    let mut picture = DynamicImage::from_decoder(decoder).with_context(damaged)?;
    picture.apply_orientation(orientation);
    Ok(picture)
}

/// Detects a truncated JPEG, which the decoder would silently fill in.
fn jpeg_has_end(content: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    // A thumbnail in one of the segments before the scan has an end of its own.
    let mut rest = content.get(2..).unwrap_or_default();
    while let &[0xff, marker @ ..=0xfe, high, low, ..] = rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == END_OF_IMAGE)
}
