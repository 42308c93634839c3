"""The features of the servers, where they differ from the suite's defaults."""

from sqlalchemy.testing import exclusions
from sqlalchemy.testing.requirements import SuiteRequirements

SUPPORTED_BY_BOTH = """
    autocommit check_constraint_reflection comment_reflection computed_columns
    computed_columns_reflect_persisted computed_columns_stored computed_columns_virtual
    create_or_replace_view create_table_as create_temp_table_as cross_schema_fk_reflection ctes
    date_historic datetime_historic datetime_literals dbapi_lastrowid expression_server_defaults
    fetch_offset_with_options fk_constraint_option_reflection_ondelete_noaction
    foreign_key_constraint_name_reflection foreign_key_constraint_option_reflection_ondelete
    foreign_key_constraint_option_reflection_onupdate foreign_keys_reflect_as_index
    has_temp_table indexes_check_column_order isolation_level json_array_indexes json_type
    legacy_unconditional_json_extract nvarchar_types order_by_collation percent_schema_names
    precision_numerics_many_significant_digits precision_numerics_retains_significant_digits
    reflect_table_options regexp_match regexp_replace schema_create_delete server_defaults
    skip_autocommit_rollback supports_bitwise_and supports_bitwise_or supports_bitwise_shift
    supports_bitwise_xor table_ddl_if_exists temp_table_comment_reflection tuple_in
    tuple_in_w_empty unicode_ddl unique_constraints_reflect_as_index
    unique_index_reflect_as_unique_constraints update_from view_column_reflection
    view_reflection views window_functions window_range window_range_numeric
"""
SUPPORTED_BY_MARIADB = """
    cast_precision_numerics_many_significant_digits ctes_with_values fetch_first
    fetch_no_order_by fetch_ties index_ddl_if_exists uuid_data_type
"""
SUPPORTED_BY_MYSQL = """
    fk_constraint_option_reflection_ondelete_restrict
    fk_constraint_option_reflection_onupdate_restrict json_index_supplementary_unicode_element
"""
# These apply to every driver.
UNSUPPORTED = {
    "datetime_microseconds": "DATETIME has no fraction unless its precision is given",
    "time_microseconds": "TIME has no fraction unless its precision is given",
    "precision_generic_float_type": "FLOAT has single precision",
    "sql_expression_limit_offset": "LIMIT accepts no expression",
    "unbounded_varchar": "VARCHAR requires a length",
}


class Requirements(SuiteRequirements):
    def get_order_by_collation(self, config):
        return "utf8mb4_bin"


def set_requirement(name, create_rule):
    assert hasattr(SuiteRequirements, name), name
    setattr(Requirements, name, property(lambda _: create_rule()))


for name in SUPPORTED_BY_BOTH.split():
    set_requirement(name, exclusions.open)
for name in SUPPORTED_BY_MARIADB.split():
    set_requirement(name, lambda: exclusions.only_on("mariadb"))
for name in SUPPORTED_BY_MYSQL.split():
    set_requirement(name, lambda: exclusions.only_on("mysql"))
for name, reason in UNSUPPORTED.items():
    set_requirement(name, lambda reason=reason: exclusions.closed(reason))
