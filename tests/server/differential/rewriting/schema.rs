//! Generates schemas. All tables have the same column names, with random types and constraints.

use fastrand::Rng;

pub fn choose<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

#[derive(Clone, Copy, PartialEq)]
pub enum ValueKind {
    IntegerKey,
    StringKey,
    Counter,
    Label,
    Fraction,
    Time,
}

type ColumnType = (&'static str, ValueKind);

const KEY_TYPES: [ColumnType; 12] = [
    ("INT", ValueKind::IntegerKey),
    ("INT", ValueKind::IntegerKey),
    ("INT UNSIGNED", ValueKind::IntegerKey),
    ("INT(4) ZEROFILL", ValueKind::IntegerKey),
    ("TINYINT", ValueKind::IntegerKey),
    ("BIGINT UNSIGNED", ValueKind::IntegerKey),
    ("VARCHAR(3)", ValueKind::StringKey),
    (
        "VARCHAR(3) COLLATE utf8mb4_general_ci",
        ValueKind::StringKey,
    ),
    ("VARCHAR(3) COLLATE utf8mb4_bin", ValueKind::StringKey),
    ("CHAR(3) COLLATE utf8mb4_unicode_ci", ValueKind::StringKey),
    ("VARCHAR(3) CHARACTER SET latin1", ValueKind::StringKey),
    ("VARBINARY(3)", ValueKind::StringKey),
];
const PAYLOAD_TYPES: [ColumnType; 10] = [
    ("DOUBLE", ValueKind::Fraction),
    ("FLOAT", ValueKind::Fraction),
    ("DECIMAL(8,3)", ValueKind::Fraction),
    ("BIGINT", ValueKind::Counter),
    ("DATETIME", ValueKind::Time),
    ("TIMESTAMP NULL", ValueKind::Time),
    ("BLOB", ValueKind::Label),
    ("TEXT CHARACTER SET latin1", ValueKind::Label),
    ("CHAR(6)", ValueKind::Label),
    ("ENUM('7','a','007','')", ValueKind::Label),
];
const REFERENTIAL_ACTIONS: [&str; 4] = ["CASCADE", "CASCADE", "SET NULL", "RESTRICT"];

pub struct Table {
    pub name: String,
    /// The columns that an INSERT assigns.
    pub columns: [(&'static str, ValueKind); 7],
    /// Empty if it has none.
    pub primary_key: &'static [&'static str],
    /// The unique key that starts with `owner`, or a non-unique one if the table has no such key.
    pub lookup_key: &'static [&'static str],
    pub secondary_key: &'static [&'static str],
    /// Its INSERTs generate ids and can be merged. They must not fail, since a failed merged INSERT
    /// leaves a gap in the ids, which is a documented difference from a serial run.
    pub requires_valid_inserts: bool,
    pub definition: String,
}

pub fn generate_tables(random: &mut Rng) -> Vec<Table> {
    let owner_type = choose(random, &KEY_TYPES);
    let mut tables = Vec::new();
    for index in 0..3 {
        tables.push(generate_table(
            random,
            format!("t{index}"),
            owner_type,
            &tables,
        ));
    }
    tables
}

fn generate_table(
    random: &mut Rng,
    name: String,
    owner_type: ColumnType,
    earlier_tables: &[Table],
) -> Table {
    let [slot_type, tag_type] = [(); 2].map(|()| choose(random, &KEY_TYPES));
    let mut payload_type = choose(random, &PAYLOAD_TYPES);
    let amount_type = choose(
        random,
        &["INT", "INT UNSIGNED", "TINYINT", "INT CHECK (amount < 60)"],
    );
    let amount_type = amount_type.replacen(" CHECK", " NOT NULL CHECK", 1);
    let mut items = vec![
        format!("owner {} NOT NULL", owner_type.0),
        format!("slot {} NOT NULL", slot_type.0),
        format!("tag {}", tag_type.0),
        format!("parent {}", owner_type.0),
        format!("amount {amount_type}"),
        "label VARCHAR(6) NOT NULL DEFAULT 'none'".into(),
    ];
    let (primary_key, lookup_key, keys): (&[_], &[_], _) = match random.u8(..10) {
        0..4 => (&["owner"], &["owner"], "PRIMARY KEY (owner)"),
        4..7 => (
            &["owner", "slot"],
            &["owner", "slot"],
            "PRIMARY KEY (owner, slot)",
        ),
        7 => (
            &["id"],
            &["owner"],
            "id INT AUTO_INCREMENT PRIMARY KEY, UNIQUE (owner)",
        ),
        8 => (
            &["id"],
            &["owner"],
            "id INT AUTO_INCREMENT PRIMARY KEY, KEY (owner)",
        ),
        _ => (&[], &["owner"], "KEY (owner)"),
    };
    let requires_valid_inserts = keys.ends_with("PRIMARY KEY, KEY (owner)");
    if requires_valid_inserts && payload_type.0.starts_with("ENUM") {
        payload_type = PAYLOAD_TYPES[0];
    }
    items.extend([format!("payload {}", payload_type.0), keys.into()]);
    let secondary_key = choose::<&[_]>(random, &[&["tag"], &["tag", "slot"]]);
    if random.u8(..5) < 2 {
        items.push(format!("UNIQUE ({})", secondary_key.join(", ")));
    }
    match random.u8(..10) {
        0 => items.push("total BIGINT AS (amount * 2) VIRTUAL".into()),
        1 => items
            .push("total BIGINT AS (amount + LENGTH(label)) STORED, UNIQUE (total, slot)".into()),
        _ => {}
    }
    let parents = earlier_tables
        .iter()
        .map(|table| (&table.name, table.primary_key));
    let parents = parents
        .chain([(&name, primary_key)])
        .filter(|(_, key)| *key == ["owner"]);
    let parents: Vec<_> = parents.collect();
    if !parents.is_empty() && random.u8(..5) < 2 && !requires_valid_inserts {
        let (parent, _) = choose(random, &parents);
        let [on_delete, on_update] = [(); 2].map(|()| choose(random, &REFERENTIAL_ACTIONS));
        items.push(format!("FOREIGN KEY (parent) REFERENCES {parent} (owner) ON DELETE {on_delete} ON UPDATE {on_update}"));
    } else if random.bool() {
        items.push("KEY (parent)".into());
    }
    Table {
        definition: format!("CREATE TABLE {name} ({});\n", items.join(", ")),
        name,
        columns: [
            ("owner", owner_type.1),
            ("slot", slot_type.1),
            ("tag", tag_type.1),
            ("parent", owner_type.1),
            ("amount", ValueKind::Counter),
            ("label", ValueKind::Label),
            ("payload", payload_type.1),
        ],
        primary_key,
        lookup_key,
        secondary_key,
        requires_valid_inserts,
    }
}
