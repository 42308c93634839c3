-- Describes the current replication group as an InnoDB Cluster, with only what MySQL Router reads.
CREATE DATABASE mysql_innodb_cluster_metadata;
USE mysql_innodb_cluster_metadata;

CREATE VIEW schema_version AS SELECT 2 AS major, 1 AS minor, 0 AS patch;
CREATE VIEW v2_this_instance AS SELECT 'test' AS cluster_id, 'test' AS cluster_name, 'gr' AS cluster_type;

CREATE TABLE v2_gr_clusters (cluster_id CHAR(36) PRIMARY KEY, cluster_name TEXT, group_name TEXT);
INSERT INTO v2_gr_clusters VALUES ('test', 'test', @@group_replication_group_name);

CREATE TABLE v2_instances (
    mysql_server_uuid CHAR(36) PRIMARY KEY, cluster_id CHAR(36), endpoint TEXT, xendpoint TEXT,
    attributes JSON, label TEXT
);
INSERT INTO v2_instances
SELECT member_id, 'test', CONCAT(member_host, ':', member_port), NULL, '{}', member_port
FROM performance_schema.replication_group_members;

CREATE TABLE v2_cs_members (cluster_id CHAR(36) PRIMARY KEY, clusterset_id CHAR(36));

CREATE TABLE v2_routers (
    router_id INT PRIMARY KEY, router_name TEXT, address TEXT, version TEXT, last_check_in TIMESTAMP,
    attributes JSON, options JSON
);
INSERT INTO v2_routers VALUES (1, 'test', '127.0.0.1', NULL, NULL, '{}', '{}');

CREATE TABLE v2_router_rest_accounts (
    user CHAR(32) PRIMARY KEY, cluster_id CHAR(36), authentication_string TEXT, privileges JSON,
    authentication_method TEXT
);
