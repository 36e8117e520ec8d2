-- Beside hosts with devices, a host without any is left out.
WITH counted AS (
  FROM steps WHERE $captures
  QUALIFY max(device_count) OVER (PARTITION BY host_id) > 0 OR max(device_count) OVER () = 0)
