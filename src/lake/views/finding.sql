-- Makes each table of this lake a view in DuckDB, as of its last commit. xlake rewrites this file.
--
--     duckdb -init lake/views.sql
--
-- A script is not told where it lies, so this one looks for itself in the working folder, then in the folders there,
-- then where it was written. From anywhere else, first run: SET VARIABLE xlake = 'path/to/lake';

SET VARIABLE xlake_folder = (
    SELECT coalesce(getvariable('xlake'), CASE
        WHEN bool_or(filename = './views.sql') THEN '.'
        WHEN count(*) > 1 THEN error('there are several copies of this lake here; choose with SET VARIABLE xlake = ''path''')
        ELSE any_value(parse_dirpath(filename)) END, $FOLDER)
    FROM read_text(['./views.sql', '*/views.sql']) WHERE contains(content, '$MARK')
);
