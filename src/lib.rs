mod error; mod file; mod flow; mod hlo; mod stages; mod xspace;
