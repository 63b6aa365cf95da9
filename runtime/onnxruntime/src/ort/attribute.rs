//! Reads a node's attributes, and makes a node that has some.

use std::ffi::c_void;

use anyhow::{Context as _, Result, bail};
use ort_sys::OrtOpAttrType::{
    self, ORT_OP_ATTR_FLOAT as FLOAT, ORT_OP_ATTR_FLOATS as FLOATS, ORT_OP_ATTR_GRAPH as GRAPH,
    ORT_OP_ATTR_INT as INT, ORT_OP_ATTR_INTS as INTS, ORT_OP_ATTR_STRING as STRING,
    ORT_OP_ATTR_STRINGS as STRINGS, ORT_OP_ATTR_TENSOR as TENSOR,
};
use ort_sys::{OrtNode, OrtOpAttr};
use tenon_import::onnx_fragment::{self, Attribute, AttributeKind, Node};

use super::{Api, Lent, Owned, c_text};

impl Lent<'_, OrtOpAttr> {
    /// `None` for a subgraph, which is read from its node.
    pub(super) fn read(self) -> Result<Option<Attribute>> {
        let (api, name) = (self.api, self.text(self.api.OpAttr_GetName)?);
        let code =
            self.code(api.OpAttr_GetType).with_context(|| format!("the attribute `{name}`"))?;
        let mut known = [INT, INTS, FLOAT, FLOATS, STRING, STRINGS, GRAPH, TENSOR].into_iter();
        let mut attribute = Attribute { name, ..Attribute::default() };
        let kind = match known.find(|&kind| kind as i32 == code) {
            Some(GRAPH) => return Ok(None),
            Some(INT) => {
                attribute.integer = self.content(INT)?.pop();
                AttributeKind::Integer
            }
            Some(INTS) => {
                attribute.integers = self.content(INTS)?;
                AttributeKind::Integers
            }
            Some(FLOAT) => {
                attribute.float = self.content(FLOAT)?.pop();
                AttributeKind::Float
            }
            Some(FLOATS) => {
                attribute.floats = self.content(FLOATS)?;
                AttributeKind::Floats
            }
            Some(STRING) => {
                attribute.text = Some(self.content::<u8>(STRING)?.into());
                AttributeKind::Text
            }
            Some(STRINGS) => {
                // Each ends with a zero.
                let joined = self.content::<u8>(STRINGS)?;
                let texts = joined.split_inclusive(|&byte| byte == 0);
                attribute.texts =
                    texts.map(|text| text[..text.len() - 1].to_vec().into()).collect();
                AttributeKind::Texts
            }
            Some(TENSOR) => {
                let value =
                    Owned(self.get(api.OpAttr_GetTensorAttributeAsOrtValue)?, api.ReleaseValue);
                // SAFETY: the value lives until its bytes have been copied.
                let (header, bytes) = unsafe { Lent::new(api, value.0) }?.constant(String::new())?;
                attribute.tensor = Some(onnx_fragment::with_copy(header, bytes)?.into());
                AttributeKind::Tensor
            }
            _ => bail!("the attribute `{}` is of an unknown kind", attribute.name),
        };
        Ok(Some(Attribute { kind: kind as i32, ..attribute }))
    }

    /// `T` is a plain number, of the type that `kind` has.
    fn content<T: Default + Clone>(self, kind: OrtOpAttrType) -> Result<Vec<T>> {
        let (mut content, mut size) = (vec![T::default()], 0);
        let read = |content: &mut [T], size: &mut usize| {
            let (data, room) = (content.as_mut_ptr().cast(), size_of_val(content));
            // SAFETY: it writes at most `room` bytes, and any bytes are a valid number.
            self.api.check(unsafe { (self.api.ReadOpAttr)(self.raw, kind, data, room, size) })
        };
        // A read that fails for lack of room gives the size.
        let first = read(&mut content, &mut size);
        content.resize(size / size_of::<T>(), T::default());
        first.or_else(|_| read(&mut content, &mut size)).map(|()| content)
    }
}

impl Api {
    /// A node for ONNX Runtime to take over. Each attribute is an integer or a text.
    pub fn create_node(self, node: &Node) -> Result<*mut OrtNode> {
        // SAFETY: the table lives as long as ONNX Runtime.
        let editor = unsafe { (self.GetModelEditorApi)().as_ref() };
        let editor = editor.context("this build of ONNX Runtime cannot write models")?;
        let attributes = node.attributes.iter().map(|attribute| self.create_attribute(attribute));
        let mut attributes = attributes.collect::<Result<Vec<_>>>()?;
        let mut raw = Vec::from_iter(attributes.iter().map(|attribute| attribute.0));
        let [operator, domain, name] =
            [&node.operator, &node.domain, &node.name].map(|it| c_text(it));
        let names = [&node.inputs, &node.outputs]
            .map(|names| Vec::from_iter(names.iter().map(|it| c_text(it))));
        let [inputs, outputs] =
            names.each_ref().map(|names| Vec::from_iter(names.iter().map(|it| it.as_ptr())));
        // SAFETY: each list has the length that is given, and every text is a C string.
        let node = self.get(|node| unsafe {
            (editor.CreateNode)(
                operator.as_ptr(),
                domain.as_ptr(),
                name.as_ptr(),
                inputs.as_ptr(),
                inputs.len(),
                outputs.as_ptr(),
                outputs.len(),
                raw.as_mut_ptr(),
                raw.len(),
                node,
            )
        });
        // It sets each attribute that it has taken over to null.
        attributes.iter_mut().zip(raw).for_each(|(attribute, left)| attribute.0 = left);
        node
    }

    fn create_attribute(self, attribute: &Attribute) -> Result<Owned<OrtOpAttr>> {
        let integer = attribute.integer.unwrap_or_default();
        let (data, length, kind): (*const c_void, _, _) = match &attribute.text {
            Some(text) => (text.as_ptr().cast(), text.len(), STRING),
            None => ((&raw const integer).cast(), 1, INT),
        };
        let too_long =
            "a partition of 2 GiB or more cannot be embedded; set `ep.context_embed_mode` to 0";
        let (name, length) = (c_text(&attribute.name), length.try_into().ok().context(too_long)?);
        // SAFETY: `data` holds `length` elements of this kind, which are copied.
        let made = self
            .get(|made| unsafe { (self.CreateOpAttr)(name.as_ptr(), data, length, kind, made) })?;
        Ok(Owned(made, self.ReleaseOpAttr))
    }
}
