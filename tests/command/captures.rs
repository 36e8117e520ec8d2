//! Recorded and simulated captures, against what their programs were written to do.

use crate::support::{Scratch, in_repository};

fn lake_of(capture: &str) -> (Scratch, String) {
    let scratch = Scratch::new();
    let summary = scratch.succeed(&["ingest", &in_repository(capture), "--lake", "lake"]);
    (scratch, summary)
}

#[test]
fn only_steps_9_to_17_are_on_every_host_of_the_sample() {
    let (lake, summary) = lake_of("samples/jax-multihost");
    let expected: Vec<_> = (9..=17).flat_map(|number| vec![format!("{number},{}", number - 9); 4]).collect();
    assert_eq!(lake.rows("steps step_num,aligned_step --where aligned_step!=null --sort step_num"), expected);
    assert_eq!(lake.rows("captures host_count,step_status,alignment,common_steps"), ["4,aligned,step_num,9"]);
    assert_eq!(lake.rows("overview bottleneck"), ["collectives"]);
    assert_eq!(lake.rows("pod_stats host --where collective_wait_ps=0"), ["host2"; 9]);
    for part in ["4 hosts", "Median step", "9 on every host", "all-reduce.3", "duckdb -c"] {
        assert!(summary.contains(part), "{summary}");
    }
}

#[test]
fn an_input_bound_job_waits_for_most_of_its_steps() {
    let steps = lake_of("tests/captures/tf-keras-input-bound").0.json(&["show", "steps"]);
    let sum = |column: &str| steps.as_array().unwrap().iter().map(|step| step[column].as_f64().unwrap()).sum::<f64>();
    assert_eq!(steps.as_array().unwrap().len(), 12);
    assert!(sum("input_wait_ps") > 0.8 * sum("duration_ps"));
}

#[test]
fn the_slow_device_of_a_pod_spends_the_least_time_in_collectives() {
    let (lake, _) = lake_of("tests/captures/sim-tpu-pod");
    assert_eq!(lake.rows("captures device_count,common_steps"), ["16,11"]);
    assert_eq!(lake.rows("device_steps host,device --sort collective_ps --limit 13"), ["worker-1,/device:TPU:3"; 13]);
    assert!(lake.rows("device_steps idle_ps --where idle_ps<0").is_empty());
}
