//! A picture in Graphviz's language.

use std::fmt::Write;

use super::{Edge, Node, Picture, View};
use crate::hlo::text::joined;

impl View<'_> {
    pub fn dot(&self) -> String {
        let title = quoted(&[self.title(), self.legend().into()]);
        let mut text = format!("digraph hlo {{\n  label={title}; labelloc=t; fontname=Helvetica; compound=true;\n");
        text += "  node [shape=box, fontname=Helvetica, fontsize=11];\n  edge [color=\"#667085\", fontname=Helvetica, fontsize=9];\n";
        write_picture(&mut text, &self.picture());
        text + "}\n"
    }
}

/// Graphviz reads backslashes and HTML's entities in a string.
fn quoted(lines: &[String]) -> String {
    let escaped = lines.iter().map(|line| line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;"));
    format!("\"{}\"", joined(escaped, "\\n"))
}

fn write_picture(text: &mut String, picture: &Picture) {
    for Node { op, label, inside, .. } in &picture.nodes {
        let style = format!("\"rounded,filled{}\"", if label.is_cut { ",dashed" } else { "" });
        // Edges would be lost on a strong colour.
        let opacity = if inside.is_some() { "70" } else { "" };
        let attributes = [
            ("label", quoted(&label.lines)),
            ("tooltip", quoted(&label.details)),
            ("style", style),
            ("fillcolor", format!("\"{}{opacity}\"", label.fill)),
            ("fontcolor", if label.is_dark && inside.is_none() { "white" } else { "black" }.into()),
            ("penwidth", if label.is_focus { "3" } else { "1" }.into()),
        ];
        let attributes = attributes.map(|(name, value)| format!("{name}={value}"));
        if let Some(inside) = inside {
            let _ = writeln!(text, "  subgraph cluster_{op} {{\n  {}; labelloc=b; fontsize=11;", attributes.join("; "));
            write_picture(text, inside);
            *text += "  }\n";
        } else {
            let _ = writeln!(text, "  n{op} [{}];", attributes.join(", "));
        }
    }
    let parameters: Vec<_> = picture.nodes.iter().map(|node| node.inside.as_ref().map(Picture::parameters)).collect();
    for &Edge { from, to, operand, is_numbered } in &picture.edges {
        let (source, user) = (&picture.nodes[from], &picture.nodes[to]);
        let parameter = user
            .inside
            .as_ref()
            .zip(parameters[to].as_ref())
            .and_then(|(inside, places)| Some(&inside.nodes[*places.get(&operand)?]));
        let mut attributes = Vec::from_iter(source.inside.as_ref().map(|_| format!("ltail=cluster_{}", source.op)));
        attributes.extend((is_numbered && user.inside.is_none()).then(|| format!("headlabel={operand}")));
        let _ = writeln!(
            text,
            "  n{} -> n{} [{}];",
            result(source),
            result(parameter.unwrap_or(user)),
            attributes.join(", ")
        );
    }
}

/// A cluster is no node, so its edges belong to its root.
fn result(mut node: &Node) -> usize {
    while let Some(root) = node.inside.as_ref().and_then(|inside| inside.nodes.iter().rfind(|node| node.is_root)) {
        node = root;
    }
    node.op
}
