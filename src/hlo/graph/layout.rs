//! Lays a graph out in rows, with values flowing down: assigns rows, orders each to cut crossings, then straightens.
//!
//! A value that skips rows runs down one lane, which all its users share. Nothing here recurses, and the time grows
//! with the graph and its lanes.

const COLUMN_GAP: f64 = 22.0;
const LANE_GAP: f64 = 9.0;
const ROW_GAP: f64 = 44.0;
const ORDER_SWEEPS: usize = 6;
const PLACE_SWEEPS: usize = 10;
/// Lanes can grow as the square of the nodes. Past this many rows of them, the longest edges are drawn straight.
const LANE_ROWS_PER_NODE: usize = 8;
const LANE_ROWS: usize = 100_000;

#[derive(Clone, Copy)]
pub struct Block {
    pub width: f64,
    pub height: f64,
    /// Whether it has to stay in the first row.
    pub is_pinned: bool,
}

pub struct Layout {
    pub width: f64,
    pub height: f64,
    /// The blocks, in their order, and then the lanes.
    pub cells: Vec<Cell>,
    /// The top and bottom of each row.
    pub rows: Vec<(f64, f64)>,
    /// For each block, the cells of its lane, from the row below it on.
    pub lanes: Vec<std::ops::Range<usize>>,
}

pub struct Cell {
    pub row: usize,
    pub centre: f64,
    /// 0 for a lane.
    width: f64,
    above: Vec<usize>,
    below: Vec<usize>,
}

impl Layout {
    pub fn new(blocks: &[Block], edges: &[(usize, usize)]) -> Self {
        let rows = assign_rows(blocks, edges);
        let cell = |row, width| Cell { row, centre: 0.0, width, above: Vec::new(), below: Vec::new() };
        let cells = blocks.iter().zip(&rows).map(|(block, row)| cell(*row, block.width)).collect();
        let mut layout = Self { width: 0.0, height: 0.0, cells, rows: Vec::new(), lanes: vec![0..0; blocks.len()] };
        let mut lengths = vec![0; blocks.len()];
        edges.iter().for_each(|&(from, to)| lengths[from] = lengths[from].max(rows[to].saturating_sub(rows[from] + 1)));
        let mut shortest_first: Vec<_> = (0..blocks.len()).collect();
        shortest_first.sort_by_key(|at| lengths[*at]);
        for from in shortest_first {
            let start = layout.cells.len();
            if start + lengths[from] > LANE_ROWS.max(LANE_ROWS_PER_NODE * blocks.len()) {
                break;
            }
            layout.lanes[from] = start..start + lengths[from];
            for step in 0..lengths[from] {
                layout.cells.push(cell(rows[from] + 1 + step, 0.0));
                layout.link(if step == 0 { from } else { start + step - 1 }, start + step);
            }
        }
        for &(from, to) in edges {
            let last = layout.branch(from, to);
            if layout.cells[last].row + 1 == rows[to] {
                layout.link(last, to);
            }
        }
        let order = layout.order();
        layout.place(&order);
        layout.stack(&order, blocks);
        layout
    }

    /// The cell at which an edge leaves its value's lane.
    pub fn branch(&self, from: usize, to: usize) -> usize {
        let skipped = self.cells[to].row.checked_sub(self.cells[from].row + 2);
        skipped.and_then(|step| self.lanes[from].clone().nth(step)).unwrap_or(from)
    }

    fn link(&mut self, upper: usize, lower: usize) {
        self.cells[upper].below.push(lower);
        self.cells[lower].above.push(upper);
    }

    /// Each row's cells from left to right. Until they are placed, a centre is a share of the row.
    fn order(&mut self) -> Vec<Vec<usize>> {
        let mut order = vec![Vec::new(); self.cells.iter().map(|cell| cell.row + 1).max().unwrap_or(0)];
        // A walk up from the results keeps each value's operands together.
        let (mut is_seen, mut stack) = (vec![false; self.cells.len()], Vec::from_iter(0..self.cells.len()));
        stack.sort_by_key(|at| self.cells[*at].row);
        while let Some(at) = stack.pop() {
            if !std::mem::replace(&mut is_seen[at], true) {
                order[self.cells[at].row].push(at);
                stack.extend(self.cells[at].above.iter().rev());
            }
        }
        let spread = |cells: &mut [Cell], row: &[usize]| {
            row.iter().enumerate().for_each(|(place, at)| cells[*at].centre = (place as f64 + 0.5) / row.len() as f64);
        };
        order.iter().for_each(|row| spread(&mut self.cells, row));
        for (is_down, row) in sweeps(ORDER_SWEEPS, order.len()) {
            let mut keyed: Vec<_> = order[row].iter().map(|at| (self.pull(*at, is_down, !is_down).0, *at)).collect();
            keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
            order[row] = keyed.into_iter().map(|(_, at)| at).collect();
            spread(&mut self.cells, &order[row]);
        }
        order
    }

    /// Where its neighbours on the chosen sides would have it, and how much that matters.
    fn pull(&self, at: usize, from_above: bool, from_below: bool) -> (f64, f64) {
        let cell = &self.cells[at];
        let neighbours = cell.above.iter().filter(|_| from_above).chain(cell.below.iter().filter(|_| from_below));
        let (mut sum, mut weight) = (0.0, 0.0);
        for other in neighbours.map(|other| &self.cells[*other]) {
            // A lane that bends is harder to follow than a short edge that does.
            let strength = if cell.width + other.width == 0.0 { 6.0 } else { 1.0 };
            (sum, weight) = (sum + strength * other.centre, weight + strength);
        }
        if weight > 0.0 { (sum / weight, weight) } else { (cell.centre, 0.05) }
    }

    fn place(&mut self, order: &[Vec<usize>]) {
        self.cells.iter_mut().for_each(|cell| cell.centre = 0.0);
        order.iter().for_each(|row| self.settle(row, false, false));
        sweeps(PLACE_SWEEPS, order.len()).for_each(|(is_down, row)| self.settle(&order[row], is_down, !is_down));
        sweeps(PLACE_SWEEPS, order.len()).for_each(|(_, row)| self.settle(&order[row], true, true));
        let left = self.cells.iter().map(|cell| cell.centre - cell.width / 2.0).fold(f64::INFINITY, f64::min);
        self.cells.iter_mut().for_each(|cell| cell.centre -= left);
        self.width = self.cells.iter().map(|cell| cell.centre + cell.width / 2.0).fold(0.0, f64::max);
    }

    /// Moves a row's cells as near to their pulls as their order and widths allow. Cells that collide move as one run.
    fn settle(&mut self, row: &[usize], from_above: bool, from_below: bool) {
        // Each run has where it would put the row's first cell, its weight, and its length.
        let (mut runs, mut offsets) = (Vec::<(f64, f64, usize)>::new(), Vec::<f64>::new());
        for (place, &at) in row.iter().enumerate() {
            offsets.push(place.checked_sub(1).map_or(0.0, |before| {
                let widths = [self.cells[row[before]].width, self.cells[at].width];
                offsets[before] + (widths[0] + widths[1]) / 2.0 + if widths == [0.0; 2] { LANE_GAP } else { COLUMN_GAP }
            }));
            let (wanted, weight) = self.pull(at, from_above, from_below);
            let mut run = (wanted - offsets[place], weight, 1);
            while let Some(last) = runs.pop_if(|last| last.0 > run.0) {
                run = ((last.0 * last.1 + run.0 * run.1) / (last.1 + run.1), last.1 + run.1, last.2 + run.2);
            }
            runs.push(run);
        }
        let starts = runs.into_iter().flat_map(|(start, _, length)| std::iter::repeat_n(start, length));
        row.iter().zip(starts.zip(offsets)).for_each(|(at, (start, offset))| self.cells[*at].centre = start + offset);
    }

    fn stack(&mut self, order: &[Vec<usize>], blocks: &[Block]) {
        for row in order {
            // Edges that go far sideways need more room to stay apart.
            let shifts = row.iter().flat_map(|at| {
                self.cells[*at].above.iter().map(|other| (self.cells[*other].centre - self.cells[*at].centre).abs())
            });
            let gap = (shifts.fold(0.0, f64::max) / 12.0).clamp(ROW_GAP, 4.0 * ROW_GAP);
            let top = self.rows.last().map_or(0.0, |above| above.1 + gap);
            self.height =
                top + row.iter().filter_map(|at| blocks.get(*at)).map(|block| block.height).fold(0.0, f64::max);
            self.rows.push((top, self.height));
        }
    }
}

/// Each row in turn, down and then up again, with whether the sweep is going down.
fn sweeps(count: usize, rows: usize) -> impl Iterator<Item = (bool, usize)> {
    (0..count).flat_map(move |sweep| {
        (0..rows).map(move |row| if sweep % 2 == 0 { (true, row) } else { (false, rows - 1 - row) })
    })
}

/// Each block goes below its operands, and then down to its users if that shortens its edges.
fn assign_rows(blocks: &[Block], edges: &[(usize, usize)]) -> Vec<usize> {
    let (mut users, mut operands) = (vec![Vec::new(); blocks.len()], vec![0_usize; blocks.len()]);
    for &(from, to) in edges {
        users[from].push(to);
        operands[to] += 1;
    }
    let (mut waiting, mut is_placed, mut rows) = (operands.clone(), vec![false; blocks.len()], vec![0; blocks.len()]);
    let (mut ready, mut order) = (Vec::from_iter((0..blocks.len()).filter(|at| waiting[*at] == 0)), Vec::new());
    // When nothing is ready, the rest is in or behind a cycle, and its first block is taken as it is.
    let mut unplaced = 0..blocks.len();
    while let Some(at) = ready.pop().or_else(|| unplaced.find(|at| !is_placed[*at])) {
        is_placed[at] = true;
        order.push(at);
        users[at].retain(|user| !is_placed[*user]);
        for &user in &users[at] {
            (rows[user], waiting[user]) = (rows[user].max(rows[at] + 1), waiting[user] - 1);
            ready.extend((waiting[user] == 0).then_some(user));
        }
    }
    for &at in order.iter().rev().filter(|at| !blocks[**at].is_pinned && operands[**at] <= users[**at].len()) {
        rows[at] = users[at].iter().map(|user| rows[*user] - 1).min().unwrap_or(rows[at]);
    }
    rows
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn block(width: f64) -> Block {
        Block { width, height: 10.0, is_pinned: false }
    }

    #[test]
    fn a_long_chain_that_all_feeds_one_result_takes_bounded_lanes() {
        let count = 30_000;
        let edges: Vec<_> = (1..count).flat_map(|at| [(at - 1, at), (at - 1, count - 1)]).collect();
        let layout = Layout::new(&vec![block(10.0); count], &edges);
        assert!(layout.rows.len() == count && layout.cells.len() <= LANE_ROWS_PER_NODE * count);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(4), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn nothing_overlaps_and_values_flow_down(
            widths in prop::collection::vec(1.0..200.0, 20),
            mut edges in prop::collection::vec((0..20_usize, 0..20_usize), 0..40),
            has_cycles in any::<bool>(),
        ) {
            edges.retain(|(from, to)| has_cycles || from < to);
            let layout = Layout::new(&Vec::from_iter(widths.into_iter().map(block)), &edges);
            prop_assert!(has_cycles || edges.iter().all(|(from, to)| layout.cells[*from].row < layout.cells[*to].row));
            for (at, cell) in layout.cells.iter().enumerate() {
                let is_clear = |other: &Cell| other.row != cell.row || (other.centre - cell.centre).abs() > (other.width + cell.width) / 2.0;
                prop_assert!(layout.cells[..at].iter().all(is_clear) && cell.centre + cell.width / 2.0 <= layout.width);
            }
        }
    }
}
