UNPIVOT (
  SELECT avg(t.compute_ps) AS compute, avg(t.exposed_collective_ps) AS exposed_communication,
    avg(t.exposed_copy_ps) AS exposed_copies, avg(t.idle_ps) AS idle
  FROM device_time t JOIN counted USING (capture_id, host_id, step)
  WHERE NOT is_incomplete)
ON COLUMNS(*) INTO NAME name VALUE step_ps
