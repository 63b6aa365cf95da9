//! `tenon_layers.hpp`, which gives C++ types to what `tenon_layers.h` reads.

use tenon_graph::Op;
use tenon_graph::schema::LayerSchema;

use super::{Enumeration, Form, Member, enumerations, function, members};
use crate::header::heading;
use crate::vocabulary::comment_since;

pub fn generate() -> String {
    let mut sections = vec![heading("Enumerations")];
    sections.extend(enumerations().iter().map(enumeration));
    sections.push(heading("Layers"));
    sections.extend(Op::SCHEMAS.iter().map(|layer| descriptor(layer)));
    sections.extend([dispatch(), "}  // namespace tenon::plugin\n\n#endif\n".into()]);
    sections.join("\n")
}

fn enumeration(Enumeration { name, values }: &Enumeration) -> String {
    let mut text = format!("enum class {name} : uint32_t {{\n");
    text.extend(values.iter().map(|value| format!("  {} = {},\n", value.name, value.constant)));
    let in_c = function("name_of", name);
    text + &format!("}};\ninline const char *name({name} it) {{ return {in_c}(uint32_t(it)); }}\n")
}

fn descriptor(layer: &LayerSchema) -> String {
    let (kind, members) = (layer.name, members(layer));
    let mut text = comment_since(layer.doc, layer.level, "");
    text += &format!("struct {kind} {{\n  static constexpr Kind KIND = Kind::{kind};\n");
    let (mut values, mut visits) = (Vec::new(), String::new());
    for Member { name, form, schema } in &members {
        let (member_type, value) = typed(*form, &format!("c.{name}"));
        text += &comment_since(schema.doc, schema.level, "  ");
        text += &format!("  {member_type} {name};\n");
        values.push(value);
        visits += &format!("    visit(\"{}\", {name});\n", schema.name);
    }
    if members.is_empty() {
        text += &format!("  static {kind} read(const TenonLayer &) {{ return {{}}; }}\n");
        return text + "  template <class Visit> void for_each(Visit &&) const {}\n};\n";
    }
    let (in_c, values) = (function("read", kind), values.join(", "));
    text += &format!("\n  static {kind} read(const TenonLayer &layer) {{\n");
    text += &format!("    const Tenon{kind} c = {in_c}(&layer);\n    return {{{values}}};\n  }}\n");
    text + &format!(
        "  template <class Visit> void for_each(Visit &&visit) const {{\n{visits}  }}\n}};\n"
    )
}

/// The C++ type, and the expression that makes it from the member `c` of C's struct.
fn typed(form: Form, c: &str) -> (String, String) {
    let converted = format!("from_c({c})");
    match form {
        Form::Flag => ("bool".into(), c.into()),
        Form::Int => ("int64_t".into(), c.into()),
        Form::Ints(count) => (format!("std::array<int64_t, {count}>"), converted),
        Form::IntList => ("Span<const int64_t>".into(), converted),
        Form::Choice(choice) => (choice.name.into(), format!("{}({c})", choice.name)),
        Form::Float => ("float".into(), c.into()),
        Form::Bounds => ("Bounds".into(), c.into()),
        Form::Floats(count) => (format!("std::array<float, {count}>"), converted),
        Form::Text => ("std::string_view".into(), format!("text_from_c({c})")),
        Form::Bytes => ("Span<const uint8_t>".into(), converted),
    }
}

fn dispatch() -> String {
    let mut text = String::from(
        "// Calls `visit` with the layer's descriptor, unless the kind is newer than this header.\n\
         template <class Visit> void with_descriptor(const TenonLayer &layer, Visit &&visit) {\n  \
         switch (Kind(layer.kind)) {\n",
    );
    for LayerSchema { name, .. } in Op::SCHEMAS {
        text += &format!("    case Kind::{name}: visit({name}::read(layer)); break;\n");
    }
    text + "  }\n}\n"
}
