mod error; mod file; mod flow; mod hlo; mod stages; mod xspace; mod lake; mod source; mod tables; mod text; mod pipeline;
