//! A picture as one page that needs nothing else, to pan, zoom and search in.

use super::View;
use super::label::duration;
use super::svg::escaped;

const SLOWEST_OPS: usize = 15;

impl View<'_> {
    pub fn html(&self) -> String {
        let picture = self.picture();
        let mut timed: Vec<_> = picture.nodes.iter().filter_map(|node| Some((node.label.time_ps?, node))).collect();
        timed.sort_by_key(|(time, _)| -time);
        let buttons = timed.iter().take(SLOWEST_OPS).map(|(time, node)| {
            format!(
                r#"<button data-op="n{}">{}<span>{}</span></button>"#,
                node.op,
                escaped(&node.label.lines[0]),
                duration(*time)
            )
        });
        let slowest = if timed.is_empty() {
            String::new()
        } else {
            format!("<h2>Slowest ops</h2>{}", buttons.collect::<String>())
        };
        let (title, svg) = (escaped(&self.title()), self.svg_of(&picture));
        let (style, script) = (include_str!("page.css"), include_str!("page.js"));
        format!(
            r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{title}</title><style>{style}</style></head>
<body><aside><h1>{title}</h1>
<input type="search" placeholder="Find an op, a scope or a file" aria-label="Find an op"><output></output>
<p>Drag to move, scroll to zoom, and double-click to see all. Click an op for its details.</p>
<pre></pre>{slowest}</aside>
<main>{svg}</main><script>{script}</script></body></html>
"#
        )
    }
}
