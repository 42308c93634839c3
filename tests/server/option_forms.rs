//! Connection strings and option files that were written for other clients reach a real server.

use std::fs;

use crate::support::*;

/// `{name}` stands for a setting of the test's server. A form with a line break is a file.
const FORMS: [&str; 12] = [
    "user={user};password=\"'{password}\";host=127.0.0.1;port={port};database={db};charset=utf8mb4",
    "Server=127.0.0.1;Port={port};User ID={user};Password=\"'{password}\";Initial Catalog={db};\
     SSL Mode=VerifyCA;SSL CA={ca};Protocol=Socket;Connection Timeout=15;Max Pool Size=4;AutoEnlist=false",
    "Server={socket};Protocol=Unix;Uid={user};Pwd=\"'{password}\";Database={db}",
    "jdbc:mysql://127.0.0.1:{port}/{db}?user={user}&password='{password}&useSSL=false\
     &allowPublicKeyRetrieval=true&connectionTimeZone=UTC&characterEncoding=UTF-8&cachePrepStmts=true",
    "jdbc:mariadb://127.0.0.1:{port}/{db}?user={user}&password='{password}&sslMode=verify-full&serverSslCert={ca}",
    "mysql://{user}:'{password}@127.0.0.1:{port}/{db}?charset=utf8&waitForConnections=true\
     &multipleStatements=true&connectionLimit=10&queueLimit=0",
    "hostname = 127.0.0.1\r\nusername = {user}\r\npassword = \"'{password}\"\r\ndatabase = {db}\r\n\
     server_port = {port}\r\npool_size = 2 ; threads\r\nauto_reconnect = true\r\n\
     ssl_enable = true\r\nssl_ca_file = {ca}",
    "[mysql]\nip=127.0.0.1\nport={port}\nusername={user}\npassword='{password}\ndbname={db}",
    "[client]\nsocket={socket}\nport=0\nconnect_timeout=0\nssl\nuser={user}\npassword='{password}\ndatabase={db}",
    "[client]\nsocket={socket}\nssl-ca={ca}\nssl-verify-server-cert\nuser={user}\npass='{password}\ndatabase={db}",
    "127.0.0.1;{port};{user};'{password};{db};ssl",
    "tcp://127.0.0.1:{port}/{db};{user};'{password}",
];

#[test]
fn each_form_logs_in_with_a_password_that_starts_with_a_quote() {
    let mut db = Database::new(PipelineMode::Pipelined, "DO 0");
    db.restrict_privileges("SELECT");
    let server = &db.server;
    db.execute(&format!(
        "ALTER USER {} IDENTIFIED BY '''{}'",
        db.name, server.password
    ));
    let format_path = |name| server.directory.join(name).display().to_string();
    let settings = [
        ("{user}", db.name.clone()),
        ("{db}", db.name.clone()),
        ("{password}", server.password.clone()),
        ("{port}", server.port.to_string()),
        ("{socket}", format_path("socket")),
        ("{ca}", format_path("tls/ca.pem")),
    ];
    let file = tempfile::NamedTempFile::with_suffix(".ini").unwrap();
    for form in FORMS {
        let mut text = (settings.iter()).fold(form.to_owned(), |text, (name, value)| {
            text.replace(name, value)
        });
        if text.contains('\n') {
            fs::write(&file, text).unwrap();
            text = file.path().display().to_string();
        }
        let outcome = Pool::open(&text)
            .expect(form)
            .run(sql!("SELECT CONCAT(CURRENT_USER(), DATABASE())"));
        assert_eq!(outcome.text(), format!("{0}@%{0}", db.name), "{form}");
    }
}
