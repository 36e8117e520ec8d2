RESET VARIABLE xlake_files;
CREATE OR REPLACE TEMP MACRO xlake_rows(name) AS TABLE FROM query(CASE
    WHEN getvariable('xlake_files')[name] IS NULL THEN 'SELECT NULL::DATE AS date WHERE false'
    ELSE 'FROM read_parquet(getvariable(''xlake_files'')[''' || name || '''], union_by_name = true,
        hive_partitioning = true, hive_types = {''date'': ''DATE''})' END);
