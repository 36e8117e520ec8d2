//! A picture as SVG. An open fusion is laid out by itself, and is then one large block of the picture around it.

use std::fmt::Write;

use foldhash::HashMap;

use super::label::Label;
use super::layout::{Block, Layout};
use super::{Edge, Node, Picture, View};

/// Those of a monospaced font of 12 pixels.
const CHARACTER_WIDTH: f64 = 7.3;
const LINE_HEIGHT: f64 = 15.0;
const PADDING: f64 = 7.0;
/// Around the ops of an open fusion, and around the whole.
const MARGIN: f64 = 16.0;
const RIM: f64 = 5.0;
const HEADING_HEIGHT: f64 = 56.0;

const STYLE: &str = "text{font:12px 'DejaVu Sans Mono',Menlo,Consolas,monospace;text-anchor:middle;fill:#101828}\
    .name{font-weight:bold}.dark>text{fill:#fff}.heading{text-anchor:start}.operand{font-size:9px;text-anchor:start;fill:#475467}\
    .op>rect{stroke:#667085}.cut>rect{stroke-dasharray:5 3}.focus>rect{stroke:#1849d6;stroke-width:3.5}\
    .op>.well{fill:#fff;fill-opacity:.88;stroke:none}.edge{fill:none;stroke:#667085}.end{marker-end:url(#arrow)}";

struct Arranged<'a> {
    picture: &'a Picture,
    blocks: Vec<Block>,
    layout: Layout,
    insides: Vec<Option<Arranged<'a>>>,
}

pub(super) fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;").replace('\'', "&#39;")
}

/// East Asian scripts and emoji take two columns.
fn text_width(text: &str) -> f64 {
    text.chars().map(|character| if character > '\u{2e7f}' { 2.0 } else { 1.0 }).sum::<f64>() * CHARACTER_WIDTH
}

fn caption_height(label: &Label) -> f64 {
    label.lines.len() as f64 * LINE_HEIGHT + 2.0 * PADDING
}

impl View<'_> {
    pub fn svg(&self) -> String {
        self.svg_of(&self.picture())
    }

    pub(super) fn svg_of(&self, picture: &Picture) -> String {
        let (arranged, title, legend) = (Arranged::new(picture, false), self.title(), self.legend());
        let width = (arranged.layout.width.max(text_width(&title)).max(text_width(legend)) + 2.0 * MARGIN).ceil();
        let height = (arranged.layout.height + HEADING_HEIGHT + MARGIN).ceil();
        let mut svg = format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">
<style>{STYLE}</style>
<marker id="arrow" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="7" markerHeight="7" markerUnits="userSpaceOnUse" orient="auto"><path d="M0 0L8 4L0 8z" fill="#667085"/></marker>
<rect width="{width}" height="{height}" fill="#fff"/>
<text class="heading name" x="{MARGIN}" y="22">{}</text><text class="heading" x="{MARGIN}" y="39">{legend}</text>
"##,
            escaped(&title)
        );
        arranged.write(&mut svg, (width - arranged.layout.width) / 2.0, HEADING_HEIGHT);
        svg + "</svg>\n"
    }
}

impl<'a> Arranged<'a> {
    fn new(picture: &'a Picture, is_fused: bool) -> Self {
        let insides: Vec<_> =
            picture.nodes.iter().map(|node| node.inside.as_ref().map(|inside| Self::new(inside, true))).collect();
        let block = |(node, inside): (&Node, &Option<Self>)| {
            let width = node.label.lines.iter().map(|line| text_width(line)).fold(0.0, f64::max) + 2.0 * PADDING;
            let (inner_width, inner_height) = inside.as_ref().map_or((0.0, 0.0), |inside| {
                (inside.layout.width + 2.0 * MARGIN, inside.layout.height + MARGIN + PADDING)
            });
            // Edges from outside come straight down to a fusion's parameters.
            Block {
                width: width.max(inner_width),
                height: caption_height(&node.label) + inner_height,
                is_pinned: is_fused && node.parameter.is_some(),
            }
        };
        let blocks: Vec<_> = picture.nodes.iter().zip(&insides).map(block).collect();
        // The operands of an open fusion start out in the order of its parameters.
        let ports: Vec<_> = insides.iter().map(|inside| inside.as_ref().map(Self::ports).unwrap_or_default()).collect();
        let (port, mut edges) =
            (|edge: &Edge| ports[edge.to].get(&edge.operand).copied().unwrap_or(0.0), Vec::from_iter(&picture.edges));
        edges.sort_by(|a, b| a.to.cmp(&b.to).then(port(a).total_cmp(&port(b))));
        let layout = Layout::new(&blocks, &Vec::from_iter(edges.iter().map(|edge| (edge.from, edge.to))));
        Self { picture, blocks, layout, insides }
    }

    /// How far each parameter is to the right of the centre, by its number.
    fn ports(&self) -> HashMap<usize, f64> {
        let parameters = self.picture.parameters().into_iter();
        parameters.map(|(number, at)| (number, self.layout.cells[at].centre - self.layout.width / 2.0)).collect()
    }

    fn top(&self, cell: usize) -> f64 {
        self.layout.rows[self.layout.cells[cell].row].0
    }

    /// The ops, with the edges over them.
    fn write(&self, svg: &mut String, x: f64, y: f64) {
        let _ = writeln!(svg, r#"<g transform="translate({x:.1} {y:.1})">"#);
        (0..self.blocks.len()).for_each(|at| self.write_node(svg, at));
        (0..self.blocks.len()).for_each(|at| self.write_lane(svg, at));
        self.picture.edges.chunk_by(|a, b| a.to == b.to).for_each(|edges| self.write_edges(svg, edges));
        *svg += "</g>\n";
    }

    fn write_node(&self, svg: &mut String, at: usize) {
        let (Node { op, label, .. }, Block { width, height, .. }) = (&self.picture.nodes[at], self.blocks[at]);
        let (centre, top) = (self.layout.cells[at].centre, self.top(at));
        let classes = [(label.is_dark, " dark"), (label.is_cut, " cut"), (label.is_focus, " focus")];
        let classes: String = classes.into_iter().filter(|(is_set, _)| *is_set).map(|(_, class)| class).collect();
        let (left, details) = (centre - width / 2.0, escaped(&label.details.join("\n")));
        let _ = write!(svg, r#"<g class="op{classes}" id="n{op}"><title>{details}</title>"#);
        let _ = write!(
            svg,
            r#"<rect x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}" rx="6" fill="{}"/>"#,
            label.fill
        );
        if self.insides[at].is_some() {
            // Edges would be lost on a strong colour.
            let (x, y, width, height) =
                (left + RIM, top + RIM, width - 2.0 * RIM, height - caption_height(label) - RIM / 2.0);
            let _ = write!(
                svg,
                r#"<rect class="well" x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="3"/>"#
            );
        }
        for (number, line) in label.lines.iter().enumerate() {
            let base = top + height - caption_height(label) + PADDING + (number as f64 + 0.78) * LINE_HEIGHT;
            let class = if number == 0 { r#" class="name""# } else { "" };
            let _ = write!(svg, r#"<text{class} x="{centre:.1}" y="{base:.1}">{}</text>"#, escaped(line));
        }
        *svg += "</g>\n";
        if let Some(inside) = &self.insides[at] {
            inside.write(svg, centre - inside.layout.width / 2.0, top + MARGIN);
        }
    }

    /// A path from a cell to the bottom of its row, and that point.
    fn leaving(&self, cell: usize) -> (String, (f64, f64)) {
        let (x, (top, bottom)) = (self.layout.cells[cell].centre, self.layout.rows[self.layout.cells[cell].row]);
        let start = self.blocks.get(cell).map_or(bottom, |block| top + block.height);
        (format!("M{x:.1} {start:.1}V{bottom:.1}"), (x, bottom))
    }

    fn write_lane(&self, svg: &mut String, from: usize) {
        let (mut path, mut end) = self.leaving(from);
        for cell in &self.layout.cells[self.layout.lanes[from].clone()] {
            let (top, bottom) = self.layout.rows[cell.row];
            let _ = write!(path, "{}V{bottom:.1}", curve(end, (cell.centre, top)));
            end = (cell.centre, bottom);
        }
        if !self.layout.lanes[from].is_empty() {
            let _ = writeln!(svg, r#"<path class="edge" data-from="n{}" d="{path}"/>"#, self.picture.nodes[from].op);
        }
    }

    /// All that end at one op. They enter in the order in which they arrive, so that they do not cross there.
    fn write_edges(&self, svg: &mut String, edges: &[Edge]) {
        let to = edges[0].to;
        let (centre, top, width) = (self.layout.cells[to].centre, self.top(to), self.blocks[to].width);
        let mut edges: Vec<_> =
            edges.iter().map(|edge| (edge, self.leaving(self.layout.branch(edge.from, to)))).collect();
        edges.sort_by(|(_, (_, a)), (_, (_, b))| a.0.total_cmp(&b.0));
        let (ports, count) = (self.insides[to].as_ref().map(Self::ports).unwrap_or_default(), edges.len());
        for (place, (edge, (path, start))) in edges.into_iter().enumerate() {
            let parameter = ports.get(&edge.operand).copied();
            let x = centre + parameter.unwrap_or(width * ((place + 1) as f64 / (count + 1) as f64 - 0.5));
            let (bend, end) = (curve(start, (x, top - PADDING)), top + parameter.map_or(0.0, |_| MARGIN));
            let [from, to] = [edge.from, to].map(|at| self.picture.nodes[at].op);
            let _ = writeln!(
                svg,
                r#"<path class="edge end" data-from="n{from}" data-to="n{to}" d="{path}{bend}V{end:.1}"/>"#
            );
            if edge.is_numbered && parameter.is_none() && width / count as f64 > 2.0 * CHARACTER_WIDTH {
                let _ = writeln!(
                    svg,
                    r#"<text class="operand" x="{:.1}" y="{:.1}">{}</text>"#,
                    x + 4.0,
                    top - 2.0,
                    edge.operand
                );
            }
        }
    }
}

fn curve((x0, y0): (f64, f64), (x1, y1): (f64, f64)) -> String {
    let middle = (y0 + y1) / 2.0;
    format!("C{x0:.1} {middle:.1} {x1:.1} {middle:.1} {x1:.1} {y1:.1}")
}
