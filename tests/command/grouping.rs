//! Each rule that ties an event to a step.

use crate::support::ingested;
use crate::support::space::{Event, Plane, event, host, plane, step};

/// The step of every event whose name starts with `op`, in the order of their names.
fn steps_of_ops(planes: impl IntoIterator<Item = Plane>) -> Vec<String> {
    ingested(planes).rows("events name,step --where name>=op --where name<oq --sort name")
}

fn executor(run: i64, iteration: i64, start: i64, end: i64) -> Event {
    event("ExecutorState::Process", start, end).int("id", run).int("iter_num", iteration)
}

#[test]
fn nesting_and_context_links_carry_a_step_to_other_threads() {
    let main =
        [step(1, 0, 100), event("op_a", 10, 20).produces(7), event("op_async", 30, 40).int("_a", 1), step(2, 100, 200)];
    let worker =
        [event("Run", 150, 300).consumes(7), event("op_b", 160, 170), event("op_orphan", 400, 410).consumes(8)];
    let steps = steps_of_ops([host().line("main", main).line("worker", worker)]);
    assert_eq!(steps, ["op_a,0", "op_async,", "op_b,0", "op_orphan,"]);
}

#[test]
fn a_thread_pool_region_spans_from_its_start_to_its_stop() {
    let main = [step(1, 0, 100), event("ThreadpoolListener::Record", 5, 5).produces(1)];
    let pool = [
        event("ThreadpoolListener::StartRegion", 10, 10).consumes(1),
        event("op_inside", 20, 30),
        executor(9, 0, 32, 38),
        event("op_of_executor", 33, 34),
        event("ThreadpoolListener::StopRegion", 40, 40),
        event("op_past", 50, 60),
    ];
    assert_eq!(
        steps_of_ops([host().line("main", main).line("pool", pool)]),
        ["op_inside,0", "op_of_executor,", "op_past,"]
    );
}

#[test]
fn old_captures_link_by_the_run_id_and_the_earliest_root_wins() {
    let run = |id, start| event("SessionRun", start, start + 50).int("id", id);
    let main = [run(1, 0), event("Send", 1, 2).produces(5), run(2, 100), event("Send", 101, 102).produces(5)];
    let worker = [executor(2, 0, 110, 120), event("op_a", 111, 112), event("op_shared", 130, 140).consumes(5)];
    assert_eq!(steps_of_ops([host().line("main", main).line("worker", worker)]), ["op_a,1", "op_shared,0"]);
}

#[test]
fn a_root_that_starts_before_its_parent_root_is_no_step() {
    let early_child = [event("train", 0, 5).int("_r", 1).consumes(1), event("op_a", 1, 2)];
    let lake = ingested([host()
        .line("child", early_child)
        .line("main", [step(4, 10, 100), event("Send", 20, 30).produces(1)])]);
    assert_eq!(lake.rows("steps step_num,duration_ps"), ["4,90"]);
    assert_eq!(lake.rows("events step --where name=op_a"), ["0"]);
}

#[test]
fn loop_iterations_are_steps_but_not_those_of_a_dataset_function() {
    let worker = [
        executor(1, 0, 0, 10),
        event("op_a", 1, 9),
        executor(1, 1, 20, 30),
        executor(2, 1, 40, 50),
        event("op_data", 41, 42),
    ];
    let other = [
        executor(1, 1, 25, 45),
        event("op_b", 26, 27),
        event("InstantiatedCapturedFunction::Run", 50, 60).int("id", 2),
    ];
    let lake = ingested([host().line("worker", worker).line("other", other)]);
    assert_eq!(lake.rows("steps source,start_ps,duration_ps"), ["loop_iteration,0,10", "loop_iteration,20,25"]);
    assert_eq!(lake.rows("events name,step --where name~op_ --sort name"), ["op_a,0", "op_b,1", "op_data,"]);
}

#[test]
fn a_loop_inside_a_numbered_step_is_a_step_only_if_it_fetches_input() {
    let planes = |fetch: &str| {
        let fetch = event(fetch, 31, 32).int("id", 1).int("iter_num", 1);
        [host().line("main", [step(1, 0, 100), executor(1, 0, 10, 20), executor(1, 1, 30, 40), fetch])]
    };
    assert_eq!(ingested(planes("LSTMCell")).rows("steps source"), ["annotation"]);
    assert_eq!(ingested(planes("IteratorGetNextOp::DoCompute")).rows("steps source"), ["loop_iteration"; 2]);
}

#[test]
fn kernels_follow_their_launch_or_else_the_kernel_before() {
    let launch = |id, at| event("cuLaunchKernel", at, at + 1).int("correlation_id", id);
    let kernel = |name, id, at| event(name, at, at + 5).int("correlation_id", id);
    let host = host().line("main", [step(1, 0, 10), launch(1, 2), step(2, 10, 20), launch(5, 12)]);
    let stream = [kernel("op_a", 1, 50), kernel("op_b", 3, 60), kernel("op_c", 5, 70)];
    assert_eq!(steps_of_ops([host, plane("/device:GPU:0").line("Stream #1", stream)]), ["op_a,0", "op_b,0", "op_c,1"]);
}

#[test]
fn tpu_programs_link_by_run_id_and_pass_their_step_to_their_ops() {
    let run = |event: Event, id| event.int("run_id", id).int("queue_id", 0);
    let enqueue =
        |id: i64, at: i64| run(event("DoEnqueueProgram", at, at + 1), id + (1 << 27)).int("device_ordinal", 3);
    let host = host().line("main", [step(8, 0, 10), enqueue(1, 2), step(9, 10, 20), enqueue(2, 12)]);
    let modules = [run(event("jit_f(1)", 100, 200), 1), run(event("jit_f(1)", 200, 350), 2)];
    let tpu = plane("/device:TPU:3")
        .line("XLA Ops", [event("op_a", 110, 120), event("op_b", 200, 220)])
        .line("XLA Modules", modules);
    let lake = ingested([host, tpu]);
    assert_eq!(lake.rows("steps step_num,duration_ps,device_compute_ps"), ["8,100,10", "9,150,20"]);
    assert_eq!(lake.rows("events name,step --where name~op_"), ["op_a,0", "op_b,1"]);
}

#[test]
fn the_nearest_eager_call_decides_for_ops_and_their_kernels() {
    let eager = |is_func, start, end| event("EagerExecute", start, end).int("is_func", is_func);
    let main = [
        eager(0, 0, 100),
        event("a:A", 10, 30),
        event("cuLaunchKernel", 11, 12).int("correlation_id", 1),
        eager(1, 40, 60),
        event("b:B", 45, 50),
        event("c:C", 200, 210),
    ];
    let gpu =
        plane("/device:GPU:0").line("Stream #1", [event("k", 20, 25).int("correlation_id", 1).text("tf_op", "a:A")]);
    let eager = ingested([host().line("main", main), gpu]).rows("op_metrics name,is_eager");
    assert_eq!(eager, ["a,true", "b,false", "c,false", "a/k,true"]);
}

#[test]
fn tf_data_producers_name_their_consumer() {
    let consumer =
        [event("Iterator::Prefetch", 50, 60).int("id", 4), event("PrefetchConsume", 51, 52).int("element_id", 9)];
    let producer = [
        event("PrefetchProduce", 0, 20).int("element_id", 9),
        event("Iterator::Prefetch::Map", 1, 19).int("parent_id", 4),
    ];
    let lake = ingested([host().line("consumer", consumer).line("producer", producer)]);
    assert_eq!(lake.rows("events name,consumer_id --where consumer_id!=null"), ["Iterator::Prefetch::Map,0"]);
}
