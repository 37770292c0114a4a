# shellcheck shell=bash disable=SC2034,SC2154,SC2016
description='sqlite3 inserting 200,000 rows into an indexed table in memory'
command=(sqlite3 :memory: "
	CREATE TABLE item(id INTEGER PRIMARY KEY, name TEXT, weight REAL);
	CREATE INDEX item_name ON item(name);
	WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)
	INSERT INTO item SELECT i, printf('item-%08x', i * 2654435761 % 4294967296), i / 7.0 FROM n;")
