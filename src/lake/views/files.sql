SET VARIABLE xlake_folder = regexp_replace(rtrim(getvariable('xlake_folder'), '/'), '[*?\[]', '[\0]', 'g');
SET VARIABLE xlake_files = (
    WITH manifest AS (FROM read_text(getvariable('xlake_folder') || '/_xlake/manifest.json')),
    files AS (SELECT unnest((content ->> '$.files[*].path') || (content ->> '$.captures.*.files[*].path')) AS path FROM manifest),
    tables AS (SELECT split_part(path, '/', 1) AS name, list(getvariable('xlake_folder') || '/' || path) AS paths FROM files GROUP BY name)
    SELECT CASE WHEN EXISTS (FROM manifest) THEN map(list(name), list(paths))
        ELSE error('there is no lake at ' || getvariable('xlake_folder') || '; name it with SET VARIABLE xlake = ''path''') END
    FROM tables
);
