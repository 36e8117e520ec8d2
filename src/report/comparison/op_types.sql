SELECT op_type AS name,
  sum(mean_ps) / (SELECT count(*) FROM model_benchmarks WHERE $captures) AS step_ps
FROM model_ops
WHERE $captures
GROUP BY 1
