//! Which ops and kernels take the time, and how near they come to the hardware's limits.

use crate::error::Result;
use crate::fleet::Rows;
use crate::report::Page;
use crate::report::query::Output::Sum;
use crate::report::query::{Query, Test};

const MAX_NODES: usize = 3000;
const MAX_ROWS: usize = 2000;
const MAX_POINTS: usize = 1000;

pub fn add(page: &mut Page, rows: Rows) -> Result<()> {
    let from = |table| Query::of(rows, table);
    for tree in ["by_category", "by_program"] {
        let nodes = from("op_profile").is("tree", tree).select("node_id parent_id level name framework_op");
        let nodes = nodes.select("occurrences total_ps time_percent flops_utilization_percent hbm_utilization_percent");
        // In this order, no node is kept without its parent.
        page.add(tree, nodes.order("-total_ps node_id").top(MAX_NODES))?;
    }
    page.add("op_totals", from("op_metrics").select("placement").each(Sum, "self_ps").order("placement"))?;
    for placement in ["device", "host"] {
        let ops = from("op_metrics").is("placement", placement).select("name category program_name framework_op");
        let ops = ops.each(Sum, "occurrences self_ps total_ps flops bytes_accessed");
        page.add(&format!("{placement}_ops"), ops.order("-self_ps name program_name framework_op").top(MAX_ROWS))?;
    }
    page.add("kernel_total", from("kernel_stats").each(Sum, "total_ps"))?;
    let kernels = from("kernel_stats")
        .select("kernel_name op_name occurrences total_ps occupancy_percent uses_tensor_cores registers")
        .select("grid_x grid_y grid_z block_x block_y block_z");
    page.add("kernels", kernels.order("-total_ps kernel_name op_name").top(MAX_ROWS))?;
    let points = from("roofline")
        .select("name category program_name total_ps flops_per_hbm_byte flops_per_second bound_by efficiency_percent")
        .select("peak_flops_per_second peak_hbm_bytes_per_second cost_source")
        .is("level", "op")
        .when("flops_per_hbm_byte", Test::Above(0))
        .when("flops_per_second", Test::Above(0));
    page.add("roofline", points.order("-total_ps name program_name").top(MAX_POINTS)).map(drop)
}
