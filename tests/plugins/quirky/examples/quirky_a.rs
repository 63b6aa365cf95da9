//! `QuirkyA`

tenon_plugin::export_backend!(tenon_quirky::Quirky<0>);
