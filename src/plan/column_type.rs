//! What a column's declared type says about the values that it stores and treats as equal.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnType {
    Integer {
        min: i64,
        max: i64,
    },
    /// A string, date or time. `ignores_case` is `None` unless its collation is a known one.
    Text {
        max_length: usize,
        ignores_case: Option<bool>,
    },
    Binary,
    Float,
    Decimal,
    Other,
}

impl ColumnType {
    /// `data_type` and `collation` are as SHOW FULL COLUMNS has them.
    pub fn parse(data_type: &str, collation: &str) -> Self {
        let data_type = data_type.to_lowercase();
        let mut words = data_type.split(['(', ')', ' ']);
        let bit_count = match words.next().unwrap_or_default() {
            "tinyint" => 8,
            "smallint" => 16,
            "mediumint" => 24,
            "int" => 32,
            "bigint" => 64,
            "char" | "varchar" => {
                let max_length = words
                    .next()
                    .and_then(|digits| digits.parse().ok())
                    .unwrap_or(0);
                return Self::Text {
                    max_length,
                    ignores_case: get_case_rule(collation),
                };
            }
            "tinytext" | "text" | "mediumtext" | "longtext" | "date" | "datetime" | "timestamp" => {
                return Self::Text {
                    max_length: 0,
                    ignores_case: None,
                };
            }
            "varbinary" | "tinyblob" | "blob" | "mediumblob" | "longblob" => return Self::Binary,
            "float" | "double" => return Self::Float,
            "decimal" => return Self::Decimal,
            _ => return Self::Other,
        };
        let max = i64::MAX >> (64 - bit_count);
        if words.any(|word| word == "unsigned") {
            Self::Integer {
                min: 0,
                max: max.saturating_mul(2).saturating_add(1),
            }
        } else {
            Self::Integer { min: -max - 1, max }
        }
    }

    pub fn can_be_key(self) -> bool {
        matches!(
            self,
            Self::Integer { .. }
                | Self::Text {
                    ignores_case: Some(_),
                    ..
                }
        )
    }
}

/// Whether the collation ignores case, if it otherwise tells all printable ASCII characters apart.
fn get_case_rule(collation: &str) -> Option<bool> {
    match collation.split_once('_')? {
        ("utf8" | "utf8mb3" | "utf8mb4" | "ascii" | "latin1", rule) => match rule {
            "bin" | "0900_bin" => Some(false),
            "general_ci" | "unicode_ci" | "unicode_520_ci" | "0900_ai_ci" | "uca1400_ai_ci" => {
                Some(true)
            }
            _ => (collation == "latin1_swedish_ci").then_some(true),
        },
        _ => None,
    }
}
