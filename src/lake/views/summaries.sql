CREATE OR REPLACE TEMP VIEW capture_summary AS
SELECT capture_id, c.date, root, start_time, labels, quality, device_model, c.host_count, c.device_count, step_count,
    step_p50_ps / 1e9 AS step_ms, device_busy_percent, bottleneck, advice
FROM captures c LEFT JOIN overview USING (capture_id)
LEFT JOIN (SELECT capture_id, map(list(key ORDER BY key), list(value ORDER BY key)) AS labels FROM labels GROUP BY ALL) l USING (capture_id)
LEFT JOIN (SELECT capture_id, message AS advice FROM recommendations WHERE rank = 1) r USING (capture_id);
COMMENT ON VIEW capture_summary IS 'Which run was this, can it be trusted, and what holds it up? A row is a capture.';

CREATE OR REPLACE TEMP VIEW step_summary AS
SELECT capture_id, date, host, host_id, count(*) AS steps, median(duration_ps) / 1e9 AS median_ms,
    quantile_cont(duration_ps, 0.9) / 1e9 AS p90_ms, median(period_ps) / 1e9 AS period_ms
FROM steps WHERE NOT is_incomplete GROUP BY ALL;
COMMENT ON VIEW step_summary IS 'What is the step time? A row is a host, over its complete steps.';

CREATE OR REPLACE TEMP VIEW op_summary AS
SELECT capture_id, date, placement, program_name, name, category, framework_op, sum(occurrences) AS calls,
    sum(self_ps) / 1e9 AS self_ms,
    100 * sum(self_ps) / nullif(sum(sum(self_ps)) OVER (PARTITION BY capture_id, date, placement), 0) AS percent
FROM op_metrics GROUP BY capture_id, date, placement, program_name, name, category, framework_op;
COMMENT ON VIEW op_summary IS 'Which ops cost most? A row is an op of a capture, with its percent of its placement''s time.';

CREATE OR REPLACE TEMP VIEW program_summary AS
SELECT capture_id, date, program_id, program_name, count(*) AS calls, median(duration_ps) / 1e6 AS median_us,
    min(duration_ps) / 1e6 AS min_us, max(duration_ps) / 1e6 AS max_us, median(busy_ps) / 1e6 AS busy_us
FROM module_runs GROUP BY ALL;
COMMENT ON VIEW program_summary IS 'How long does a call take? A row is a program of a capture, over all devices.';

CREATE OR REPLACE TEMP VIEW device_summary AS
SELECT capture_id, date, host, host_id, device, sum(window_ps) / 1e9 AS window_ms,
    100 * sum(compute_ps) / nullif(sum(window_ps), 0) AS compute_percent,
    100 * sum(exposed_collective_ps) / nullif(sum(window_ps), 0) AS collective_percent,
    100 * sum(exposed_copy_ps) / nullif(sum(window_ps), 0) AS copy_percent,
    100 * sum(idle_ps) / nullif(sum(window_ps), 0) AS idle_percent,
    100 * sum(unknown_ps) / nullif(sum(window_ps), 0) AS unknown_percent
FROM device_time GROUP BY ALL;
COMMENT ON VIEW device_summary IS 'Was the device busy? A row is a device.';

CREATE OR REPLACE TEMP VIEW collective_summary AS
SELECT capture_id, date, kind, count(*) AS calls, sum(duration_ps) / 1e9 AS total_ms, sum(exposed_ps) / 1e9 AS exposed_ms
FROM collectives GROUP BY ALL;
COMMENT ON VIEW collective_summary IS 'How much communication is exposed? A row is a kind of collective in a capture, over all devices.';
