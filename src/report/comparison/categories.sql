SELECT coalesce(category, 'unknown') AS name, sum(self_ps) / (
    -- An incomplete step counts for the part of it that is there.
    SELECT sum(greatest(device_count, 1) * if(is_incomplete,
      least(1, duration_ps / (SELECT avg(duration_ps) FROM counted WHERE NOT is_incomplete)), 1))
    FROM counted) AS step_ps
FROM op_metrics
WHERE $captures AND placement = (SELECT min(placement) FROM op_metrics WHERE $captures)
GROUP BY 1
